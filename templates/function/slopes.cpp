// The derivative of a score function by the score, carried forward from node to node.
#include <cmath>
#include <numbers>

#include "generator/numbers.h"
#include "generator/wave.h"
#include "templates/function/operations.h"
#include "templates/function/tile_function.h"

namespace attune::inline kernel_parts {

using expr::Op;

namespace {

// Whether the node's partial derivative by that operand is finite, wherever its value is not NaN.
bool has_finite_partial(const expr::Graph& graph, const expr::Node& node, int operand) {
  const auto is_plain_constant = [&](int slot) {
    const expr::Node& other = graph[node.slots[slot]];
    return other.op == Op::kConstant && std::isnormal(other.real);
  };
  switch (node.op) {
    case Op::kAdd:
    case Op::kSubtract: return true;
    case Op::kRemainder: return operand == 0;
    case Op::kMultiply: return is_plain_constant(1 - operand);
    case Op::kDivide:
    case Op::kSoftcap: return is_plain_constant(1);
    default: return false;
  }
}

}  // namespace

Value TileFunction::slope(int query, int key) {
  return slope_of(root(), {query, key}).value_or(first_row_.builder().f32(0));
}

bool TileFunction::has_bounded_slope() const {
  const expr::Node& node = graph_->back();
  return node.op == Op::kSoftcap && (*graph_)[node.slots[0]].op == Op::kScore &&
         traits_[node.slots[1]].uses == 0;
}

std::optional<Value> TileFunction::slope_of(int number, Place at) {
  if (!traits_[number].has_slope) return std::nullopt;
  if (traits_[number].is_shifted_score) return first_row_.builder().f32(1);
  const Key key{number, at.query, at.key};
  if (const auto found = slopes_.find(key); found != slopes_.end()) return found->second;
  const Value slope = make_slope(number, at);
  return slopes_[key] = slope;
}

Value TileFunction::make_slope(int number, Place at) {
  Builder& b = first_row_.builder();
  const expr::Node& node = (*graph_)[number];
  const auto x = [&](int operand) { return value_of(node.slots[operand], at); };
  const auto dx = [&](int operand) { return slope_of(node.slots[operand], at).value_or(b.f32(0)); };
  // The chain rule over the operands that have a slope, given the partial derivative by each. An operand
  // that has been cut off from the score adds 0, as in autograd, even if its partial is infinite or NaN.
  const auto chain = [&](const std::function<Value(int operand)>& partial) {
    std::optional<Value> sum;
    for (int operand = 0; operand < node.arity; ++operand) {
      const auto slope = slope_of(node.slots[operand], at);
      if (!slope) continue;
      Value factor = partial(operand);
      if (traits_[node.slots[operand]].may_be_flat && !has_finite_partial(*graph_, node, operand))
        factor = select(equal(*slope, 0), 0, factor);
      sum = sum ? fma(factor, *slope, *sum) : factor * *slope;
    }
    return sum.value();
  };
  const auto flatness = [](Value tanh) { return magnitude(fma(negate(tanh), tanh, 1)); };
  const Value y = value_of(number, at);
  switch (node.op) {
    case Op::kNegate: return negate(dx(0));
    case Op::kAbs: return select(x(0) > 0, dx(0), select(x(0) < 0, negate(dx(0)), 0));
    case Op::kSqrt: return chain([&](int) { return reciprocal(y) * 0.5; });
    case Op::kExp: return chain([&](int) { return y; });
    case Op::kExp2: return chain([&](int) { return y * std::numbers::ln2; });
    case Op::kLog: return chain([&](int) { return reciprocal(x(0)); });
    case Op::kLog2: return chain([&](int) { return reciprocal(x(0)) * std::numbers::log2e; });
    case Op::kTanh: return dx(0) * flatness(y);
    case Op::kAdd: return chain([&](int) { return b.f32(1); });
    case Op::kSubtract: return chain([&](int operand) { return b.f32(operand == 0 ? 1 : -1); });
    case Op::kMultiply: return chain([&](int operand) { return x(1 - operand); });
    case Op::kDivide:
      return chain(
          [&](int operand) { return operand == 0 ? reciprocal(x(1)) : negate(y) * reciprocal(x(1)); });
    case Op::kRemainder:
      return chain([&](int operand) { return operand == 0 ? b.f32(1) : negate(floor_divide(x(0), x(1))); });
    case Op::kMin: return select(x(0) < x(1), dx(0), dx(1));
    case Op::kMax: return select(x(0) > x(1), dx(0), dx(1));
    case Op::kWhere: return select(x(0), dx(1), dx(2));
    case Op::kSoftcap: {
      const Value per_cap = reciprocal(x(1)), tanh = y * per_cap;
      return chain([&](int operand) {
        return operand == 0 ? flatness(tanh) : fma(negate(x(0) * per_cap), flatness(tanh), tanh);
      });
    }
    default: throw std::logic_error("the operation has no slope");
  }
}

}  // namespace attune::inline kernel_parts
