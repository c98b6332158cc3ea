#include "core/expression/folding.h"

#include "core/expression/builder.h"
#include "core/expression/constants.h"
#include "core/expression/key_bounds.h"
#include "core/expression/printer.h"

namespace attune {
namespace {

using expr::Op;
using expr::Type;

// A Builder in which the graph's nodes keep their places.
expr::Builder builder_from(const expr::Graph& graph) {
  expr::Builder builder;
  for (const expr::Node& node : graph) builder.add(node);
  return builder;
}

int result_of(const expr::Graph& graph) { return static_cast<int>(graph.size()) - 1; }

// A conversion can take a function past a limit. The error then begins with `what`.
Expression finished(const expr::Builder& builder, int result, const std::string& what) {
  expr::Graph graph;
  try {
    graph = builder.finish(result);
  } catch (const InputError& error) {
    throw InputError(what + ": " + error.what());
  }
  return Expression::parse(expr::print_graph(graph), what);
}

Expression as_float(const Expression& function) {
  const expr::Graph& graph = function.graph();
  if (graph.back().type == Type::kFloat) return function;
  expr::Builder builder = builder_from(graph);
  return finished(builder, builder.convert(result_of(graph), Type::kFloat), "score_mod");
}

// The parser makes `and` and `or` of numbers into a `where`. Here they become those of bools again, so that
// the conjuncts of `t0_u8[b, k] and k <= p` can be folded.
Expression as_bool(const Expression& function) {
  const expr::Graph& graph = function.graph();
  if (graph.back().type == Type::kBool) return function;
  expr::Builder builder = builder_from(graph);
  std::vector<int> truths;  // Whether each node is not 0.
  const auto truth_of = [&](int place) {
    const expr::Node& node = graph[place];
    const auto truth = [&](int operand) { return truths[node.slots[operand]]; };
    if (node.op == Op::kConvert && (node.type != Type::kInt || builder.type(node.slots[0]) == Type::kBool))
      return truth(0);
    if (node.op == Op::kWhere && truth(2) == truth(0)) return builder.apply(Op::kAnd, {truth(0), truth(1)});
    if (node.op == Op::kWhere && truth(1) == truth(0)) return builder.apply(Op::kOr, {truth(0), truth(2)});
    return builder.convert(place, Type::kBool);
  };
  for (int place = 0; place <= result_of(graph); ++place) truths.push_back(truth_of(place));
  return finished(builder, truths.back(), "mask_mod");
}

void narrow(int& window, std::optional<int64_t> bound) {
  if (bound && (window == kUnbounded || *bound < window)) window = static_cast<int>(*bound);
}

// Adds the bounds to the built-in masks, unless these cannot say the same.
bool absorb(const expr::KeyBounds& bounds, Problem& problem) {
  for (const std::optional<int64_t>& side : {bounds.left, bounds.right}) {
    if (side && (*side < 0 || *side > kMaxWindow)) return false;
  }
  if (uses_corner(problem) && problem.corner != bounds.corner) return false;
  if (bounds.left && problem.sink_tokens != 0) return false;
  problem.corner = bounds.corner;
  narrow(problem.window_left, bounds.left);
  narrow(problem.window_right, bounds.right);
  return true;
}

// Takes from a mask the conjuncts that a Problem absorbs, from left to right.
class MaskFolder {
 public:
  explicit MaskFolder(Problem& problem)
      : problem_(problem),
        graph_(problem.mask_mod.graph()),
        bounds_(expr::key_bounds(graph_)),
        builder_(builder_from(graph_)) {}

  Expression rest() {
    const int result = rest_of(result_of(graph_));
    return result == result_of(graph_) ? problem_.mask_mod : finished(builder_, result, "mask_mod");
  }

 private:
  int rest_of(int place) {
    if (const auto known = rests_.find(place); known != rests_.end()) return known->second;
    const expr::Node& node = graph_[place];
    int rest = place;
    if (node.op == Op::kAnd) {
      rest = builder_.apply(Op::kAnd, {rest_of(node.slots[0]), rest_of(node.slots[1])});
    } else if (const auto& bounds = bounds_[place]; bounds && absorb(*bounds, problem_)) {
      rest = builder_.add(expr::bool_constant(true));
    }
    return rests_[place] = rest;
  }

  Problem& problem_;
  const expr::Graph& graph_;
  std::vector<std::optional<expr::KeyBounds>> bounds_;
  expr::Builder builder_;
  std::map<int, int> rests_;  // A conjunct may be shared any number of times.
};

}  // namespace

void fold_functions(Problem& problem) {
  if (problem.score_mod) problem.score_mod = as_float(problem.score_mod);
  if (problem.score_mod.text() == "score") problem.score_mod = {};
  if (problem.mask_mod) problem.mask_mod = as_bool(problem.mask_mod);
  if (problem.mask_mod && !problem.has_block_map() && !problem.lists_tokens())
    problem.mask_mod = MaskFolder(problem).rest();
  if (problem.mask_mod.text() == "true") problem.mask_mod = {};
}

bool uses_corner(const Problem& problem) {
  return problem.causal || problem.window_left != kUnbounded || problem.window_right != kUnbounded ||
         problem.chunk != 0 || problem.alibi;
}

}  // namespace attune
