#include "core/expression/constants.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace attune::expr {
namespace {

// A double holds every value of all three types.
double value_of(const Node& constant) {
  return constant.type == Type::kFloat ? double{constant.real} : static_cast<double>(constant.integer);
}

Node converted(double value, Type type) {
  if (type == Type::kBool) return bool_constant(value != 0);
  if (type == Type::kFloat) return float_constant(static_cast<float>(value));
  using Limits = std::numeric_limits<int32_t>;
  return int_constant(static_cast<int32_t>(std::clamp<double>(value, Limits::min(), Limits::max())));
}

std::optional<bool> compared(Op op, double a, double b) {
  switch (op) {
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    case Op::kEqual: return a == b;
    case Op::kNotEqual: return a != b;
    default: return std::nullopt;
  }
}

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

// The caller keeps the low bits.
std::optional<int64_t> of_ints(Op op, int64_t a, int64_t b) {
  switch (op) {
    case Op::kNegate: return -a;
    case Op::kNot: return ~a;
    case Op::kAbs: return std::abs(a);
    case Op::kAdd: return a + b;
    case Op::kSubtract: return a - b;
    case Op::kMultiply: return a * b;
    case Op::kFloorDivide: return b == 0 ? 0 : floor_quotient(a, b);
    case Op::kRemainder: return b == 0 ? 0 : a - b * floor_quotient(a, b);
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kShiftLeft: return a << std::clamp<int64_t>(b, 0, 32);
    case Op::kShiftRight: return a >> std::clamp<int64_t>(b, 0, 32);
    default: return std::nullopt;
  }
}

// As in Python, both come from the exact remainder. A rounded quotient could be a whole number too large.
double floor_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

double floor_quotient(double a, double b) {
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

std::optional<float> of_floats(Op op, float a, float b) {
  switch (op) {
    case Op::kNegate: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kFloor: return std::floor(a);
    case Op::kAdd: return a + b;
    case Op::kSubtract: return a - b;
    case Op::kMultiply: return a * b;
    case Op::kDivide: return a / b;
    case Op::kFloorDivide: return static_cast<float>(floor_quotient(double{a}, double{b}));
    case Op::kRemainder: return static_cast<float>(floor_remainder(a, b));
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    default: return std::nullopt;
  }
}

}  // namespace

std::optional<Node> folded(const Node& node, const Graph& graph) {
  const auto is_constant = [&](int place) { return graph[place].op == Op::kConstant; };
  if (node.arity == 0 || !std::ranges::all_of(node.operands(), is_constant)) return std::nullopt;
  const Node& a = graph[node.operands().front()];
  const Node& b = graph[node.operands().back()];
  if (node.op == Op::kConvert) return converted(value_of(a), node.type);
  if (node.op == Op::kWhere) return graph[node.slots[a.integer != 0 ? 1 : 2]];
  if (const auto truth = compared(node.op, value_of(a), value_of(b))) return bool_constant(*truth);
  if (node.type == Type::kFloat) {
    if (const auto real = of_floats(node.op, a.real, b.real)) return float_constant(*real);
  } else if (const auto bits = of_ints(node.op, a.integer, b.integer)) {
    return node.type == Type::kBool ? bool_constant(*bits & 1) : int_constant(static_cast<int32_t>(*bits));
  }
  return std::nullopt;
}

}  // namespace attune::expr
