#include "core/expression/key_bounds.h"

#include <limits>

#include "core/shape.h"

namespace attune::expr {
namespace {

// An int as a sum of multiples of the indices and the lengths.
struct Linear {
  int64_t q = 0, q_len = 0, k = 0, kv_len = 0, constant = 0;

  Linear times(int64_t n) const { return {n * q, n * q_len, n * k, n * kv_len, n * constant}; }
  Linear plus(const Linear& b) const {
    return {q + b.q, q_len + b.q_len, k + b.k, kv_len + b.kv_len, constant + b.constant};
  }
  Linear minus(const Linear& b) const { return plus(b.times(-1)); }
  bool operator==(const Linear&) const = default;
};

constexpr Linear kQuery{.q = 1}, kKey{.k = 1}, kPosition{.q = 1, .q_len = -1, .kv_len = 1};

// Its extremes lie at the corners of 0 <= index < length <= kMaxSeqlen. The least int is left out, so that
// abs cannot wrap either.
bool never_wraps(const Linear& sum) {
  constexpr std::pair<int64_t, int64_t> kCorners[] = {{0, 1}, {0, kMaxSeqlen}, {kMaxSeqlen - 1, kMaxSeqlen}};
  for (const auto& [q, q_len] : kCorners) {
    for (const auto& [k, kv_len] : kCorners) {
      const int64_t value = sum.q * q + sum.q_len * q_len + sum.k * k + sum.kv_len * kv_len + sum.constant;
      if (std::abs(value) > std::numeric_limits<int32_t>::max()) return false;
    }
  }
  return true;
}

using Sums = std::vector<std::optional<Linear>>;

std::optional<Linear> linear(const Node& node, const Sums& sums) {
  if (node.type != Type::kInt) return std::nullopt;
  std::vector<Linear> terms;
  for (const int operand : node.operands()) {
    const std::optional<Linear>& term = sums[operand];
    if (!term) return std::nullopt;
    terms.push_back(*term);
  }
  switch (node.op) {
    case Op::kQuery: return kQuery;
    case Op::kKey: return kKey;
    case Op::kPosition: return kPosition;
    case Op::kQueries: return Linear{.q_len = 1};
    case Op::kKeys: return Linear{.kv_len = 1};
    case Op::kConstant: return Linear{.constant = node.integer};
    case Op::kNegate: return terms[0].times(-1);
    case Op::kAdd: return terms[0].plus(terms[1]);
    case Op::kSubtract: return terms[0].minus(terms[1]);
    default: return std::nullopt;
  }
}

// The bounds that make each of `sums` at most 0.
std::optional<KeyBounds> bounds_where_at_most_zero(std::initializer_list<Linear> sums) {
  for (const auto& [corner, place] :
       {std::pair{Corner::kBottomRight, kPosition}, {Corner::kTopLeft, kQuery}}) {
    KeyBounds bounds{corner};
    for (const Linear& sum : sums) {
      const Linear variables = sum.minus({.constant = sum.constant});
      if (variables == place.minus(kKey)) bounds.left = -sum.constant;
      if (variables == kKey.minus(place)) bounds.right = -sum.constant;
    }
    if (bounds.left.has_value() + bounds.right.has_value() == std::ssize(sums)) return bounds;
  }
  return std::nullopt;
}

// The bounds of `a + gap <= b`, where a and b are places in the graph.
std::optional<KeyBounds> ordered(const Graph& graph, const Sums& sums, int a, int gap, int b) {
  const bool is_abs = graph[a].op == Op::kAbs;
  const std::optional<Linear>&less = sums[is_abs ? graph[a].slots[0] : a], &more = sums[b];
  if (!less || !more) return std::nullopt;
  const Linear limit = more->minus({.constant = gap});
  if (!is_abs) return bounds_where_at_most_zero({less->minus(limit)});
  return bounds_where_at_most_zero({less->minus(limit), less->times(-1).minus(limit)});
}

std::optional<KeyBounds> bounds_of(const Node& node, const Graph& graph, const Sums& sums) {
  const bool negated = node.op == Op::kNot;
  const Node& test = negated ? graph[node.slots[0]] : node;
  const int a = test.slots[0], b = test.slots[1];
  if (test.op == Op::kLess || test.op == Op::kLessEqual) {
    const int gap = test.op == Op::kLess;
    return negated ? ordered(graph, sums, b, 1 - gap, a) : ordered(graph, sums, a, gap, b);
  }
  if (node.op != Op::kEqual) return std::nullopt;
  const std::optional<Linear>&left = sums[a], &right = sums[b];
  if (!left || !right) return std::nullopt;
  return bounds_where_at_most_zero({left->minus(*right), right->minus(*left)});
}

}  // namespace

std::vector<std::optional<KeyBounds>> key_bounds(const Graph& graph) {
  Sums sums;
  std::vector<std::optional<KeyBounds>> bounds;
  for (const Node& node : graph) {
    const std::optional<Linear> sum = linear(node, sums);
    sums.push_back(sum && never_wraps(*sum) ? sum : std::nullopt);
    bounds.push_back(bounds_of(node, graph, sums));
  }
  return bounds;
}

}  // namespace attune::expr
