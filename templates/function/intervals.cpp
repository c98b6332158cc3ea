#include "templates/function/intervals.h"

#include <climits>

#include "generator/numbers.h"
#include "generator/wave.h"
#include "templates/function/operations.h"

namespace attune::inline kernel_parts {
namespace {

using expr::Node;
using expr::Op;

// Of an int, or of a bool as 0 or 1. Both ends are i32, and included.
struct Interval {
  Value low, high;

  Value is_point() const { return equal(low, high); }
};

Interval anything(Builder& b, expr::Type type) {
  return type == expr::Type::kBool ? Interval{b.i32(0), b.i32(1)} : Interval{b.i32(INT_MIN), b.i32(INT_MAX)};
}

Interval choose(Value condition, const Interval& then, const Interval& otherwise) {
  return {select(condition, then.low, otherwise.low), select(condition, then.high, otherwise.high)};
}

Interval of_bools(Value always, Value ever) { return {always.to(ir::kI32), ever.to(ir::kI32)}; }

Interval negation(const Interval& truth) { return {1 - truth.high, 1 - truth.low}; }

// Of an operation whose extremes are at the corners, unless it wraps around.
Interval of_corners(const Interval& a, const Interval& b,
                    Value (*operation)(const ir::Operand&, const ir::Operand&)) {
  Values corners;
  for (const Value left : {a.low, a.high}) {
    for (const Value right : {b.low, b.high})
      corners.push_back(operation(widen_signed(left), widen_signed(right)));
  }
  const Value low = min(min(corners[0], corners[1]), min(corners[2], corners[3]));
  const Value high = max(max(corners[0], corners[1]), max(corners[2], corners[3]));
  return choose((low >= INT_MIN) & (high <= INT_MAX), {low.to(ir::kI32), high.to(ir::kI32)},
                anything(low.builder(), expr::Type::kInt));
}

Interval equality(const Interval& a, const Interval& b) {
  return of_bools(a.is_point() & b.is_point() & equal(a.low, b.low), (a.low <= b.high) & (b.low <= a.high));
}

Interval division(Op op, const Interval& a, const Interval& divisor) {
  Builder& b = a.low.builder();
  const Value by = divisor.low;
  Interval result{floor_divide(a.low, by), floor_divide(a.high, by)};
  if (op == Op::kRemainder)
    result =
        choose(result.is_point(), {a.low - result.low * by, a.high - result.low * by}, {b.i32(0), by - 1});
  return choose(divisor.is_point() & (by > 0), result, anything(b, expr::Type::kInt));
}

// Nothing if the operation has no rule of its own.
std::optional<Interval> by_rule(const Node& node, const std::vector<Interval>& x) {
  if (x.empty()) return std::nullopt;
  Builder& b = x[0].low.builder();
  const Interval zero{b.i32(0), b.i32(0)};
  const bool is_bool = node.type == expr::Type::kBool;
  const auto lesser = [&] { return Interval{min(x[0].low, x[1].low), min(x[0].high, x[1].high)}; };
  const auto greater = [&] { return Interval{max(x[0].low, x[1].low), max(x[0].high, x[1].high)}; };
  switch (node.op) {
    case Op::kConvert: return is_bool ? negation(equality(x[0], zero)) : x[0];
    case Op::kNegate: return of_corners(zero, x[0], ir::operator-);
    case Op::kNot: return is_bool ? negation(x[0]) : Interval{x[0].high ^ -1, x[0].low ^ -1};
    case Op::kAbs:
      return choose(x[0].low > INT_MIN,
                    {max(max(x[0].low, negate(x[0].high)), 0), max(x[0].high, negate(x[0].low))},
                    anything(b, node.type));
    case Op::kAdd: return of_corners(x[0], x[1], ir::operator+);
    case Op::kSubtract: return of_corners(x[0], x[1], ir::operator-);
    case Op::kMultiply: return of_corners(x[0], x[1], ir::operator*);
    case Op::kFloorDivide:
    case Op::kRemainder: return division(node.op, x[0], x[1]);
    case Op::kMin: return lesser();
    case Op::kMax: return greater();
    case Op::kAnd: return is_bool ? std::optional(lesser()) : std::nullopt;
    case Op::kOr: return is_bool ? std::optional(greater()) : std::nullopt;
    case Op::kShiftRight:
      return choose(
          x[1].is_point(),
          {compute(node, Values{x[0].low, x[1].low}, true), compute(node, Values{x[0].high, x[1].low}, true)},
          anything(b, node.type));
    case Op::kLess: return of_bools(x[0].high < x[1].low, x[0].low < x[1].high);
    case Op::kLessEqual: return of_bools(x[0].high <= x[1].low, x[0].low <= x[1].high);
    case Op::kEqual: return equality(x[0], x[1]);
    case Op::kNotEqual: return negation(equality(x[0], x[1]));
    case Op::kWhere:
      return choose(x[0].is_point(), choose(x[0].low > 0, x[1], x[2]),
                    {min(x[1].low, x[2].low), max(x[1].high, x[2].high)});
    default: return std::nullopt;
  }
}

// The value, where every operand has only one.
Interval by_points(const Node& node, const expr::Graph& graph, const std::vector<Interval>& x, Builder& b) {
  Value is_point = b.constant(ir::kBool, 1);
  Values operands;
  for (size_t index = 0; index < x.size(); ++index) {
    is_point = is_point & x[index].is_point();
    operands.push_back(graph[node.slots[index]].type == expr::Type::kBool ? x[index].low > 0 : x[index].low);
  }
  const Value value = node.op == Op::kLoad ? load_value(node, Array(b, node.integer, node.arity), operands)
                                           : compute(node, operands, /*exactly=*/true);
  return choose(is_point, {value.to(ir::kI32), value.to(ir::kI32)}, anything(b, node.type));
}

}  // namespace

// Floats are not followed, so whatever is made from one may be anything.
Cover cover_by_intervals(const expr::Graph& mask, const Sequence& sequence, const Box& box) {
  Builder& b = sequence.index.builder();
  const Point first{box.heads.begin, box.queries.begin, box.keys.begin};
  const Point last{box.heads.end - 1, box.queries.end - 1, box.keys.end - 1};
  std::vector<Interval> all;
  for (const Node& node : mask) {
    const auto is_float = [&](int number) { return mask[number].type == expr::Type::kFloat; };
    if (node.type == expr::Type::kFloat || std::ranges::any_of(node.operands(), is_float)) {
      all.push_back(anything(b, node.type));
    } else if (node.op < Op::kLoad) {
      all.push_back(
          {leaf_value(node, sequence, first).to(ir::kI32), leaf_value(node, sequence, last).to(ir::kI32)});
    } else {
      std::vector<Interval> operands;
      for (const int operand : node.operands()) operands.push_back(all[operand]);
      const std::optional<Interval> ruled = by_rule(node, operands);
      all.push_back(ruled ? *ruled : by_points(node, mask, operands, b));
    }
  }
  return {all.back().high > 0, all.back().low > 0};
}

}  // namespace attune::inline kernel_parts
