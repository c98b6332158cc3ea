#include "templates/function/traits.h"

#include <algorithm>
#include <cstdlib>

#include "templates/function/operations.h"

namespace attune::inline kernel_parts {
namespace {

using expr::Node;
using expr::Op;
using AllTraits = std::vector<NodeTraits>;

bool is_slow(Op op) {
  return op == Op::kLoad || (op >= Op::kSqrt && op <= Op::kTanh) ||
         (op >= Op::kDivide && op <= Op::kRemainder) || op == Op::kSoftcap;
}

bool chooses(Op op) { return op == Op::kWhere || op == Op::kMin || op == Op::kMax || op == Op::kAbs; }

// Whether the result jumps as a float operand changes.
bool has_steps(const Node& node) {
  return node.type != expr::Type::kFloat || node.op == Op::kFloor || node.op == Op::kFloorDivide ||
         node.op == Op::kRemainder;
}

std::optional<int> key_step_of(const Node& node, const AllTraits& earlier) {
  constexpr int kSmall = 1 << 16;
  if (node.type != expr::Type::kInt) return std::nullopt;
  const auto step = [&](int operand) { return earlier[node.slots[operand]].key_step; };
  std::optional<int> result;
  if (node.op >= Op::kQuery && node.op <= Op::kKeys) result = node.op == Op::kKey;
  if (node.op == Op::kConstant && node.integer > -kSmall && node.integer < kSmall) result = 0;
  if (node.op == Op::kNegate && step(0)) result = -*step(0);
  if ((node.op == Op::kAdd || node.op == Op::kSubtract) && step(0) && step(1))
    result = *step(0) + (node.op == Op::kAdd ? *step(1) : -*step(1));
  return result && std::abs(*result) <= 1 ? result : std::nullopt;
}

bool is_shifted_score(const Node& node, const AllTraits& earlier) {
  const auto only = [&](int operand) {
    return earlier[node.slots[operand]].is_shifted_score && !earlier[node.slots[1 - operand]].has_slope;
  };
  return node.op == Op::kScore || (node.op == Op::kAdd && (only(0) || only(1))) ||
         (node.op == Op::kSubtract && only(0));
}

}  // namespace

std::vector<NodeTraits> traits_of(const expr::Graph& graph) {
  const std::vector<int> uses = uses_of(graph);
  AllTraits all;
  for (const Node& node : graph) {
    const auto any_operand = [&](bool NodeTraits::* trait) {
      return std::ranges::any_of(node.operands(), [&](int operand) { return all[operand].*trait; });
    };
    const bool passes_slope =
        !has_steps(node) || (node.op == Op::kRemainder && node.type == expr::Type::kFloat);
    const bool has_slope = node.op == Op::kScore || (passes_slope && any_operand(&NodeTraits::has_slope));
    all.push_back({.uses = uses[all.size()],
                   .is_costly = (is_slow(node.op) && (uses[all.size()] & (kUsesQuery | kUsesKey)) != 0) ||
                                any_operand(&NodeTraits::is_costly),
                   .has_slope = has_slope,
                   .is_shifted_score = is_shifted_score(node, all),
                   .may_be_flat = has_slope && (chooses(node.op) || any_operand(&NodeTraits::may_be_flat)),
                   .key_step = key_step_of(node, all)});
  }
  for (int number = static_cast<int>(graph.size()) - 1; number >= 0; --number) {
    for (const int operand : graph[number].operands()) {
      all[operand].decides |=
          (all[number].decides || has_steps(graph[number])) && (uses[operand] & kUsesScore) == 0;
    }
  }
  return all;
}

bool has_ramp(const expr::Graph& graph) {
  const std::vector<NodeTraits> traits = traits_of(graph);
  for (size_t number = 0; number < graph.size(); ++number) {
    const Node& node = graph[number];
    if (node.op == Op::kConvert && node.type == expr::Type::kFloat && (traits[number].uses & kUsesKey) != 0 &&
        !traits[number].decides)
      return true;
  }
  return false;
}

}  // namespace attune::inline kernel_parts
