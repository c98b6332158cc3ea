#include "core/expression/folding.h"

#include "core/expression/builder.h"
#include "core/expression/constants.h"
#include "core/expression/key_bounds.h"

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

Expression as_float(const Expression& function) {
  const expr::Graph& graph = function.graph();
  if (graph.back().type == Type::kFloat) return function;
  expr::Builder builder = builder_from(graph);
  return Expression::of(builder.finish(builder.convert(result_of(graph), Type::kFloat)));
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
    return result == result_of(graph_) ? problem_.mask_mod : Expression::of(builder_.finish(result));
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
  if (problem.mask_mod && !problem.has_block_map() && !problem.lists_tokens())
    problem.mask_mod = MaskFolder(problem).rest();
  if (problem.mask_mod.text() == "true") problem.mask_mod = {};
}

bool uses_corner(const Problem& problem) {
  return problem.causal || problem.window_left != kUnbounded || problem.window_right != kUnbounded ||
         problem.chunk != 0 || problem.alibi;
}

}  // namespace attune
