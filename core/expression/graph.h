// A score or mask function, as typed operations. docs/expressions.md defines the text and each operation.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace attune::expr {

inline constexpr int kMaxTextBytes = 8192;
inline constexpr int kMaxNodes = 256;
inline constexpr int kMaxNesting = 32;
// A Problem's two functions share these.
inline constexpr int kMaxTensors = 8;
inline constexpr int kMaxScalars = 8;  // Of each type.
inline constexpr int kMaxRank = 4;

enum class Type : uint8_t { kBool, kInt, kFloat };  // Numbers have 32 bits.

// What a captured tensor holds. Of an i64, the low 32 bits are read.
enum class Element : uint8_t { kBool, kU8, kI32, kI64, kF16, kBf16, kF32 };

constexpr std::array<std::string_view, 7> enum_names(Element) {
  return {"bool", "u8", "i32", "i64", "f16", "bf16", "f32"};
}

constexpr int element_bytes(Element element) {
  return std::array{1, 1, 4, 8, 2, 2, 4}[static_cast<size_t>(element)];
}

constexpr Type type_of(Element element) {
  return element == Element::kBool ? Type::kBool : element >= Element::kF16 ? Type::kFloat : Type::kInt;
}

// Operands have the result's type, unless a comment says otherwise. Integers wrap around.
enum class Op : uint8_t {
  kScore,     // scale * q.k
  kBatch,     // The sequence's place in the batch.
  kHead,      // The query head.
  kQuery,     // From 0 in its sequence.
  kKey,       // From 0 in its sequence, after any kv_starts.
  kPosition,  // query + keys - queries
  kQueries,   // Of the sequence.
  kKeys,      // Of the sequence.
  kConstant,  // `integer`, also for a bool, or `real`.
  kScalar,    // The call's int or float number `integer`.
  kLoad,      // Of tensor number `integer`. A negative index counts from the end, and then each is clamped.
  kConvert,   // From another type. A float is truncated and saturated, NaN gives 0, and any nonzero is true.
  kNegate,    // Numbers.
  kNot,       // Bools, and each bit of an int.
  kAbs,       // Numbers.
  kFloor,     // This and the next six: floats.
  kSqrt,
  kExp,
  kExp2,
  kLog,
  kLog2,
  kTanh,
  kAdd,          // Numbers.
  kSubtract,     // Numbers.
  kMultiply,     // Numbers.
  kDivide,       // Floats.
  kFloorDivide,  // Numbers. It rounds down, and an int divided by 0 gives 0.
  kRemainder,    // a - b * (a // b), but 0 for an int divided by 0.
  kMin,          // Numbers.
  kMax,          // Numbers.
  kAnd,          // This and the next two: bools and ints.
  kOr,
  kXor,
  kShiftLeft,   // Ints. A negative count is 0, and a count over 31 shifts everything out.
  kShiftRight,  // The same, and it keeps the sign.
  kLess,        // This and the next three: a bool, of two numbers of one type.
  kLessEqual,
  kEqual,
  kNotEqual,
  kWhere,    // A bool, and two values of any one type.
  kSoftcap,  // b * tanh(a / b). Floats.
};

struct Node {
  Op op = Op::kConstant;
  Type type = Type::kInt;
  Element element = Element::kBool;  // Of a load.
  uint8_t arity = 0;                 // A load has an int for each axis, and may have none.
  std::array<int, kMaxRank> slots{};
  int32_t integer = 0;
  float real = 0;

  // Their places in the Graph.
  std::span<const int> operands() const { return {slots.data(), arity}; }
  bool operator==(const Node&) const = default;
};

// Each node follows its operands, no two are equal, and the last is the result, which uses all the others.
using Graph = std::vector<Node>;

}  // namespace attune::expr
