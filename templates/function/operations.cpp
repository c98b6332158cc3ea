#include "templates/function/operations.h"

#include <numbers>

#include "generator/numbers.h"
#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

using expr::Element;
using expr::Op;

ir::Type type_of(expr::Type type) {
  return type == expr::Type::kBool ? ir::kBool : type == expr::Type::kInt ? ir::kI32 : ir::kF32;
}

Value converted(Value value, expr::Type type) {
  if (type == expr::Type::kBool) return differ(value, 0);
  if (value.type() == ir::kBool) return select(value, value.builder().constant(type_of(type), 1), 0);
  return type == expr::Type::kInt ? float_to_signed(value) : signed_to_float(value);
}

// As an unsigned number, that of the least int is right too.
Value absolute(Value number) {
  return number.type().is_float() ? magnitude(number) : max(number, negate(number));
}

struct Division {
  Value quotient, remainder;
};

// a / b may round up to a whole number, and its floor is then one too many. The exact remainder shows that by
// its sign. A quotient of 0 is set apart because b may be infinite.
Division divide_floats(Value a, Value b) {
  const Value quotient = floor(a / b);
  const Value remainder = select(equal(quotient, 0), a, fma(negate(b), quotient, a));
  const Value is_over = select(b < 0, remainder > 0, remainder < 0);
  return {select(is_over, quotient - 1, quotient), select(is_over, remainder + b, remainder)};
}

Value remainder_of(Value a, Value b) {
  if (a.type().is_float()) return divide_floats(a, b).remainder;
  return select(equal(b, 0), 0, a - b * floor_divide(a, b));
}

Value unary(const expr::Node& node, Value x, bool exactly) {
  switch (node.op) {
    case Op::kConvert: return converted(x, node.type);
    case Op::kNegate: return negate(x);
    case Op::kNot: return x ^ -1;
    case Op::kAbs: return absolute(x);
    case Op::kFloor: return floor(x);
    case Op::kSqrt: return exactly ? square_root(x) : quick_square_root(x);
    case Op::kExp: return exp2(x * std::numbers::log2e);
    case Op::kExp2: return exp2(x);
    case Op::kLog: return log2(x) * std::numbers::ln2;
    case Op::kLog2: return log2(x);
    default: throw std::logic_error("the operation does not take one operand");
  }
}

Value binary(Op op, Value a, Value b, bool exactly) {
  constexpr int kLastBit = 31;
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSubtract: return a - b;
    case Op::kMultiply: return a * b;
    case Op::kDivide: return exactly ? a / b : a * reciprocal(b);
    case Op::kFloorDivide: return floor_divide(a, b);
    case Op::kRemainder: return remainder_of(a, b);
    case Op::kMin: return min(a, b);
    case Op::kMax: return max(a, b);
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kShiftLeft: return select(b > kLastBit, 0, a << (max(b, 0) & kLastBit));
    case Op::kShiftRight: return shift_right_signed(a, min(max(b, 0), kLastBit));
    case Op::kLess: return a < b;
    case Op::kLessEqual: return a <= b;
    case Op::kEqual: return equal(a, b);
    case Op::kNotEqual: return differ(a, b);
    default: throw std::logic_error("the operation does not take two operands");
  }
}

}  // namespace

std::vector<int> uses_of(const expr::Graph& graph) {
  std::vector<int> all;
  for (const expr::Node& node : graph) {
    int uses = node.op == Op::kScore  ? kUsesScore | kUsesHead | kUsesQuery | kUsesKey
               : node.op == Op::kHead ? kUsesHead
               : node.op == Op::kQuery || node.op == Op::kPosition ? kUsesQuery
               : node.op == Op::kKey                               ? kUsesKey
                                                                   : 0;
    for (const int operand : node.operands()) uses |= all[operand];
    all.push_back(uses);
  }
  return all;
}

Value leaf_value(const expr::Node& node, const Sequence& sequence, const Point& at) {
  Builder& b = sequence.index.builder();
  switch (node.op) {
    case Op::kBatch: return sequence.index;
    case Op::kHead: return at.head;
    case Op::kQuery: return at.query;
    case Op::kKey: return sequence.first_column + at.key;
    case Op::kPosition: return at.query + (sequence.given_keys - sequence.given_queries);
    case Op::kQueries: return sequence.given_queries;
    case Op::kKeys: return sequence.given_keys;
    case Op::kConstant:
      return node.type == expr::Type::kFloat ? b.f32(node.real)
                                             : b.constant(type_of(node.type), node.integer);
    case Op::kScalar: {
      const size_t first = node.type == expr::Type::kFloat ? argument_offset(&FeatureArgs::floats)
                                                           : argument_offset(&FeatureArgs::ints);
      return b.argument(type_of(node.type), first + node.integer * sizeof(int32_t));
    }
    default: throw std::logic_error("the operation is no leaf");
  }
}

Value load_value(const expr::Node& node, const Array& tensor, std::span<const Value> indices) {
  Builder& b = tensor.address.builder();
  Values inside;
  for (int axis = 0; const Value index : indices) {
    const Value size = tensor.sizes[axis++];
    inside.push_back(max(min(unsigned_min(index, index + size), size - 1), 0));
  }
  const Value address = tensor.at(inside);
  switch (node.element) {
    case Element::kBool: return differ(b.load(ir::kI8, address), 0);
    case Element::kU8: return b.load(ir::kI8, address).to(ir::kI32);
    case Element::kI32:
    case Element::kI64: return b.load(ir::kI32, address);
    case Element::kF16: return b.load(ir::kF16, address).to(ir::kF32);
    case Element::kBf16: return b.load(ir::kBf16, address).to(ir::kF32);
    case Element::kF32: return b.load(ir::kF32, address);
  }
  std::abort();
}

Value compute(const expr::Node& node, std::span<const Value> operands, bool exactly) {
  if (node.op == Op::kWhere) return select(operands[0], operands[1], operands[2]);
  return operands.size() == 1 ? unary(node, operands[0], exactly)
                              : binary(node.op, operands[0], operands[1], exactly);
}

Value floor_divide(Value number, Value divisor) {
  if (number.type().is_float()) return divide_floats(number, divisor).quotient;
  // A negative quotient -n / d rounds down to ~((n - 1) / d). For a constant divisor the compiler drops the
  // tests of it.
  const Value is_negative = select(divisor < 0, number > 0, number < 0);
  const Value flip = select(is_negative, number.builder().i32(-1), 0);
  const Value dividend = select(divisor < 0, negate(number), number) ^ flip;
  return select(equal(divisor, 0), 0, (dividend / select(equal(divisor, 0), 1, absolute(divisor))) ^ flip);
}

// tanh x = 1 - 2 / (1 + exp 2x), which is right even if exp overflows. The series is x - x^3 / 3.
Value soft_cap(Value x, Value scale, Value cap, std::optional<Value> with_series) {
  constexpr double kSeriesBelow = 1.0 / 32;
  const Value per_cap = reciprocal(cap), to_exponent = scale * per_cap * (2 * std::numbers::log2e);
  const Value capped = fma(reciprocal(exp2(x * to_exponent) + 1), cap * -2, cap);
  if (!with_series) return capped;
  const Value scaled = x * scale, ratio = scaled * per_cap;
  return select(*with_series & (magnitude(ratio) < kSeriesBelow), scaled * fma(ratio * ratio, -1.0 / 3, 1),
                capped);
}

}  // namespace attune::inline kernel_parts
