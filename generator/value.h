// The values of a kernel that is being built, and their arithmetic.
#pragma once

#include <concepts>
#include <cstdint>
#include <source_location>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace attune::ir {

class Builder;

// Every operation records the line that asked for it, for the code object's line table.
using Site = std::source_location;

// Throws std::logic_error, with the site's file and line, unless the rule holds.
void require(bool holds, std::string_view rule, Site site);

enum class Scalar {
  kBool,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBf16,
  kF32,
  kSharedPointer,
  kGlobalPointer,
  kBuffer
};

struct Type {
  Scalar scalar = Scalar::kI32;
  int count = 1;  // More than 1 makes a vector, all of it in one lane.

  constexpr Type operator[](int elements) const { return {scalar, elements}; }
  constexpr bool is_float() const { return scalar >= Scalar::kF16 && scalar <= Scalar::kF32; }
  int bits() const;
  bool operator==(const Type&) const = default;
};

inline constexpr Type kBool{Scalar::kBool}, kI8{Scalar::kI8}, kI16{Scalar::kI16};
inline constexpr Type kI32{Scalar::kI32}, kI64{Scalar::kI64};
inline constexpr Type kF16{Scalar::kF16}, kBf16{Scalar::kBf16}, kF32{Scalar::kF32};
// Only intrinsics take these. Loads and stores take integer addresses.
inline constexpr Type kSharedPointer{Scalar::kSharedPointer}, kGlobalPointer{Scalar::kGlobalPointer};
inline constexpr Type kBuffer{Scalar::kBuffer};

// An immutable value of each lane. It can be used only in the region that made it, and those inside.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, void* handle, Type type) : builder_(&builder), handle_(handle), type_(type) {}

  Builder& builder() const { return *builder_; }
  void* handle() const { return handle_; }
  Type type() const { return type_; }

  // Converts the number. Integers widen as unsigned; floats round to nearest even.
  Value to(Type type, Site site = Site::current()) const;
  // Reinterprets the bits, or turns an integer address into a pointer and back.
  Value bits_as(Type type, Site site = Site::current()) const;
  Value element(int index, Site site = Site::current()) const;
  std::vector<Value> elements(Site site = Site::current()) const;

 private:
  Builder* builder_ = nullptr;
  void* handle_ = nullptr;
  Type type_;
};

using Values = std::vector<Value>;

// A variable, which carries a value out of a branch or around a loop. It lives in registers.
class Var {
 public:
  explicit Var(Value initial, Site site = Site::current());
  Var(Var&&) = default;

  Value get(Site site = Site::current()) const;
  void set(Value value, Site site = Site::current());

 private:
  Value slot_;
};

// A Value, or a C++ number that takes the type of the Value it meets. Operators cannot have a default
// argument, so this conversion is also what captures their Site.
struct Operand {
  Operand(Value value, Site site = Site::current()) : content(value), site(site) {}
  Operand(std::integral auto number, Site site = Site::current()) : content(int64_t(number)), site(site) {}
  Operand(std::floating_point auto number, Site site = Site::current())
      : content(double(number)), site(site) {}

  Value as(Builder& builder, Type type) const;

  std::variant<Value, int64_t, double> content;
  Site site;
};

// Both operands have one type. Float arithmetic is never reordered or contracted. Integer comparisons, min
// and max are signed; /, % and >> are for operands that are not negative.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value equal(const Operand& a, const Operand& b);
Value differ(const Operand& a, const Operand& b);
Value min(const Operand& a, const Operand& b);
// These outrank std::min and std::max, in code that also serves host integers.
inline Value min(const Value& a, const Value& b, Site site = Site::current()) {
  return min(Operand(a, site), b);
}
// Of integers, where a negative one counts as larger than any other: one step bounds an index at both ends.
Value unsigned_min(const Operand& a, const Operand& b);
// If a float operand is NaN, the result is either operand.
Value max(const Operand& a, const Operand& b);
inline Value max(const Value& a, const Value& b, Site site = Site::current()) {
  return max(Operand(a, site), b);
}
Value negate(Value number, Site site = Site::current());
Value fma(const Operand& a, const Operand& b, const Operand& addend);
Value select(Value condition, const Operand& if_true, const Operand& if_false);

// The vector of all the parts' elements, in order. The parts are scalars, or vectors of one type.
Value concat(std::span<const Value> parts, Site site = Site::current());
inline Value concat(std::initializer_list<Value> parts, Site site = Site::current()) {
  return concat(std::span(parts.begin(), parts.size()), site);
}
Value slice(Value vector, int first, int count, Site site = Site::current());

}  // namespace attune::ir
