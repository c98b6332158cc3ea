#include "tuner/verify/function_reference.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

namespace attune {
namespace {

using enum expr::Op;
using Number = FunctionReference::Number;

constexpr double kRounding = 0x1p-23;
// Of the hardware's reciprocals, roots, exponentials and logarithms.
constexpr double kApproximation = 0x1p-21;
constexpr double kLn2 = std::numbers::ln2;

struct Operand {
  const Number& number;
  double derivative;
};

// `error` is the operation's own, beyond rounding.
Number smooth(double value, std::initializer_list<Operand> operands, double error = 0) {
  Number result{.value = value, .noise = error};
  for (const auto& [number, derivative] : operands) {
    if (number.slope != 0) result.slope += derivative * number.slope;
    if (number.noise != 0) result.noise += std::abs(derivative) * number.noise;
    result.of_score |= number.of_score;
  }
  if (!result.of_score || std::abs(value) > std::numeric_limits<float>::max())
    result.value = static_cast<float>(value);
  if (result.of_score || result.noise != 0) result.noise += kRounding * std::abs(value);
  if (!std::isfinite(result.value) || std::isnan(result.noise)) result.noise = 0;
  return result;
}

Number subtract(const Number& a, const Number& b) { return smooth(a.value - b.value, {{a, 1}, {b, -1}}); }

Number multiply(const Number& a, const Number& b) {
  return smooth(a.value * b.value, {{a, b.value}, {b, a.value}});
}

// A quotient that float32 holds exactly must come out exactly, or floor(6 / 3) could be 1.
Number divide(const Number& a, const Number& b) {
  const double quotient = a.value / b.value;
  const bool is_exact = static_cast<float>(quotient) == quotient;
  return smooth(quotient, {{a, 1 / b.value}, {b, -quotient / b.value}},
                is_exact ? 0 : kApproximation * std::abs(quotient));
}

Number tanh(const Number& a) {
  const double value = std::tanh(a.value);
  return smooth(value, {{a, 1 - value * value}}, kApproximation);
}

// Both take a base by its natural logarithm.
Number exponential(const Number& a, double log_base) {
  const double value = std::exp(a.value * log_base);
  return smooth(value, {{a, value * log_base}}, value * (kApproximation + kRounding * std::abs(a.value)));
}

Number logarithm(const Number& a, double log_base) {
  const double value = std::log(a.value) / log_base;
  return smooth(value, {{a, 1 / (a.value * log_base)}}, kApproximation * (1 + std::abs(value)));
}

double truncated(double value) {
  return std::isnan(value) ? 0 : std::clamp<double>(std::trunc(value), INT32_MIN, INT32_MAX);
}

int64_t floor_divide(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

// Python's a // b, where a kernel must give just that: its operands are exact, and the quotient is small.
std::optional<double> exact_floor_quotient(const Number& a, const Number& b) {
  constexpr double kExactBelow = 0x1p23;
  const bool is_small = std::abs(a.value / b.value) < kExactBelow;
  if (a.noise != 0 || b.noise != 0 || !is_small) return std::nullopt;
  const double rest = std::fmod(a.value, b.value);
  return std::round((a.value - rest) / b.value) - (rest != 0 && (rest < 0) != (b.value < 0) ? 1 : 0);
}

Number remainder(const Number& a, const Number& b, double quotient) {
  return smooth(quotient == 0 ? a.value : std::fma(-b.value, quotient, a.value), {{a, 1}, {b, -quotient}});
}

// Of ints or bools, before the result wraps around.
int64_t of_integers(const expr::Node& node, int64_t a, int64_t b) {
  switch (node.op) {
    case kConvert: return node.type == expr::Type::kBool ? a != 0 : a;
    case kNegate: return -a;
    case kNot: return node.type == expr::Type::kBool ? a == 0 : ~a;
    case kAbs: return std::abs(a);
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kFloorDivide: return floor_divide(a, b);
    case kRemainder: return b == 0 ? 0 : a - b * floor_divide(a, b);
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShiftLeft: return a << std::clamp<int64_t>(b, 0, 32);
    case kShiftRight: return a >> std::clamp<int64_t>(b, 0, 32);
    case kLess: return a < b;
    case kLessEqual: return a <= b;
    case kEqual: return a == b;
    case kNotEqual: return a != b;
    default: throw Error("a function applies an operation of floats to an integer");
  }
}

}  // namespace

FunctionReference::FunctionReference(const Expression& function, const FunctionValues& values)
    : graph_(function.graph()), values_(values), numbers_(graph_.size()) {}

double FunctionReference::step(double operand, double noise, const auto& function) {
  if (noise == 0) return function(operand);
  was_close_ |= function(operand - noise) != function(operand + noise);
  return function(operand + lean_ * noise);
}

Number FunctionReference::of_floats(const expr::Node& node, const Number& a, const Number& b) {
  const auto is_less = [&](const Number& left, const Number& right) {
    return step(left.value, left.noise + right.noise, [&](double x) { return x < right.value; }) != 0;
  };
  const auto is_equal = [&](const Number& left, const Number& right) {
    const double noise = left.noise + right.noise;
    const bool is_close = noise != 0 && std::abs(left.value - right.value) <= noise;
    was_close_ |= is_close;
    return is_close && lean_ != 0 ? lean_ > 0 : left.value == right.value;
  };
  const auto floor = [&](const Number& of) {
    return Number{step(of.value, of.noise, [](double x) { return std::floor(x); })};
  };
  const auto floor_quotient = [&] {
    const auto exact = exact_floor_quotient(a, b);
    return exact ? Number{*exact} : floor(divide(a, b));
  };
  const auto truth = [](bool value) { return Number{value ? 1.0 : 0.0}; };
  const auto negate = [](const Number& of) { return Number{-of.value, -of.slope, of.noise, of.of_score}; };
  switch (node.op) {
    case kConvert:
      if (node.type == expr::Type::kBool) return truth(!is_equal(a, {}));
      return {step(a.value, a.noise, truncated)};
    case kNegate: return negate(a);
    case kAbs:
      if (is_less(a, {})) return negate(a);
      return {a.value, a.value == 0 && lean_ == 0 ? 0 : a.slope, a.noise, a.of_score};
    case kFloor: return floor(a);
    case kSqrt: {
      const double root = std::sqrt(a.value);
      return smooth(root, {{a, 0.5 / root}}, kApproximation * root);
    }
    case kExp: return exponential(a, 1);
    case kExp2: return exponential(a, kLn2);
    case kLog: return logarithm(a, 1);
    case kLog2: return logarithm(a, kLn2);
    case kTanh: return tanh(a);
    case kAdd: return smooth(a.value + b.value, {{a, 1}, {b, 1}});
    case kSubtract: return subtract(a, b);
    case kMultiply: return multiply(a, b);
    case kDivide: return divide(a, b);
    case kFloorDivide: return floor_quotient();
    case kRemainder: return remainder(a, b, floor_quotient().value);
    // At a tie the slope is the second operand's, so that max(score, 0) is flat at 0.
    case kMin: return is_less(a, b) || std::isnan(a.value) ? a : b;
    case kMax: return is_less(b, a) || std::isnan(a.value) ? a : b;
    case kLess: return truth(is_less(a, b));
    case kLessEqual: return {step(a.value, a.noise + b.noise, [&](double x) { return x <= b.value; })};
    case kEqual: return truth(is_equal(a, b));
    case kNotEqual: return truth(!is_equal(a, b));
    case kSoftcap: return multiply(b, tanh(divide(a, b)));
    default: throw Error("a function applies an operation of integers to a float");
  }
}

Number FunctionReference::leaf(const expr::Node& node, const Pair& pair, const Number& score) const {
  const auto integer = [](int value) { return Number{static_cast<double>(value)}; };
  const bool is_float = node.type == expr::Type::kFloat;
  switch (node.op) {
    case kScore: return score;
    case kBatch: return integer(pair.sequence);
    case kHead: return integer(pair.head);
    case kQuery: return integer(pair.query);
    case kKey: return integer(pair.key);
    case kPosition: return integer(pair.query + pair.lengths.kv - pair.lengths.q);
    case kQueries: return integer(pair.lengths.q);
    case kKeys: return integer(pair.lengths.kv);
    case kConstant: return is_float ? Number{node.real} : integer(node.integer);
    case kScalar:
      return is_float ? Number{values_.floats[node.integer]} : integer(values_.ints[node.integer]);
    default: break;
  }
  const HostArray& tensor = values_.tensors[node.integer].value();
  HostArray::Index index{};
  for (int axis = 0; axis < node.arity; ++axis) {
    index[axis] = static_cast<int>(numbers_[node.slots[axis]].value);
    if (index[axis] < 0) index[axis] += tensor.sizes[axis];
  }
  return {tensor[index]};
}

Number FunctionReference::sweep(const Pair& pair, const Number& score, int lean) {
  lean_ = lean;
  for (size_t place = 0; place < graph_.size(); ++place) {
    const expr::Node& node = graph_[place];
    const Number &a = numbers_[node.slots[0]], &b = numbers_[node.slots[node.arity > 1 ? 1 : 0]];
    if (node.arity == 0 || node.op == kLoad) {
      numbers_[place] = leaf(node, pair, score);
    } else if (node.op == kWhere) {
      numbers_[place] = a.value != 0 ? b : numbers_[node.slots[2]];
    } else if (graph_[node.slots[0]].type == expr::Type::kFloat) {
      numbers_[place] = of_floats(node, a, b);
    } else if (node.type == expr::Type::kFloat) {
      numbers_[place] = {static_cast<float>(a.value)};
    } else {
      const int64_t whole = of_integers(node, static_cast<int64_t>(a.value), static_cast<int64_t>(b.value));
      numbers_[place] = {static_cast<double>(static_cast<int32_t>(whole))};
    }
  }
  return numbers_.back();
}

FunctionResult FunctionReference::operator()(const Pair& pair, double score, double score_noise) {
  const Number given{score, 1, score_noise, /*of_score=*/true};
  was_close_ = false;
  const Number plain = sweep(pair, given, 0);
  FunctionResult result{plain.value, plain.slope, plain.value - plain.noise, plain.value + plain.noise};
  if (!was_close_) return result;
  for (int lean : {-1, 1}) {
    const Number other = sweep(pair, given, lean);
    result.least = std::min(result.least, other.value - other.noise);
    result.most = std::max(result.most, other.value + other.noise);
    result.slope_noise = std::max(result.slope_noise, std::abs(other.slope - plain.slope));
  }
  return result;
}

}  // namespace attune
