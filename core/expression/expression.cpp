#include "core/expression/expression.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "core/expression/parser.h"
#include "core/expression/printer.h"
#include "core/fields.h"

namespace attune {
namespace {

std::string describe(const Captures::Tensor& tensor) {
  return to_string(tensor.element) + " of rank " + std::to_string(tensor.rank);
}

void add_capture(const expr::Node& node, Captures& captures) {
  if (node.op == expr::Op::kScalar)
    (node.type == expr::Type::kFloat ? captures.floats : captures.ints).at(node.integer) = true;
  if (node.op != expr::Op::kLoad) return;
  const Captures::Tensor read{node.element, node.arity};
  std::optional<Captures::Tensor>& known = captures.tensors.at(node.integer);
  if (known && *known != read) {
    throw InputError("the tensor t" + std::to_string(node.integer) + " is read both as " + describe(*known) +
                     " and as " + describe(read));
  }
  known = read;
}

}  // namespace

struct Expression::Stored {
  expr::Graph graph;
  std::string text;
};

Expression Expression::parse(std::string_view text, std::string_view what) {
  if (text.empty()) return {};
  Stored fresh;
  try {
    fresh.graph = expr::parse_graph(text);
  } catch (const InputError& error) {
    throw InputError(std::string(what) + ": " + error.what());
  }
  fresh.text = expr::print_graph(fresh.graph);
  if (fresh.text.size() > expr::kMaxTextBytes) {
    throw InputError(std::string(what) + ": its canonical text has " + std::to_string(fresh.text.size()) +
                     " bytes, and the limit is " + std::to_string(expr::kMaxTextBytes));
  }

  // Never destroyed, since a handle may be used while the process exits.
  static auto& store = *new std::map<std::string, Stored>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Expression expression;
  expression.stored_ = &store.try_emplace(fresh.text, fresh).first->second;
  return expression;
}

// Reading the text back checks the graph, and puts its nodes in their canonical order.
Expression Expression::of(const expr::Graph& graph) { return parse(expr::print_graph(graph), "a function"); }

const expr::Graph& Expression::graph() const {
  static const expr::Graph kNone;
  return stored_ != nullptr ? stored_->graph : kNone;
}

const std::string& Expression::text() const {
  static const std::string kNone;
  return stored_ != nullptr ? stored_->text : kNone;
}

bool Expression::uses(expr::Op op) const { return std::ranges::count(graph(), op, &expr::Node::op) > 0; }

Captures captures_of(const Expression& score_mod, const Expression& mask_mod) {
  Captures captures;
  for (const Expression& function : {score_mod, mask_mod}) {
    for (const expr::Node& node : function.graph()) add_capture(node, captures);
  }
  return captures;
}

}  // namespace attune
