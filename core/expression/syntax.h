// How the text spells each operation. The parser and the printer both read these tables.
#pragma once

#include <algorithm>

#include "core/expression/graph.h"

namespace attune::expr {

// Python's, from the loosest to the tightest.
enum class Precedence : uint8_t { kComparison, kOr, kXor, kAnd, kShift, kSum, kProduct, kUnary, kAtom };

constexpr Precedence tighter_than(Precedence precedence) {
  return static_cast<Precedence>(static_cast<int>(precedence) + 1);
}

struct Spelling {
  std::string_view text;
  Op op;
  int arity = 0;                              // Of a call.
  Precedence precedence = Precedence::kAtom;  // Of an infix operator.
  bool swaps_operands = false;
};

inline constexpr auto kLeaves = std::to_array<Spelling>({
    {"score", Op::kScore},
    {"b", Op::kBatch},
    {"h", Op::kHead},
    {"q", Op::kQuery},
    {"k", Op::kKey},
    {"p", Op::kPosition},
    {"q_len", Op::kQueries},
    {"kv_len", Op::kKeys},
});

inline constexpr auto kCalls = std::to_array<Spelling>({
    {"abs", Op::kAbs, 1},
    {"floor", Op::kFloor, 1},
    {"sqrt", Op::kSqrt, 1},
    {"exp", Op::kExp, 1},
    {"exp2", Op::kExp2, 1},
    {"log", Op::kLog, 1},
    {"log2", Op::kLog2, 1},
    {"tanh", Op::kTanh, 1},
    {"min", Op::kMin, 2},
    {"max", Op::kMax, 2},
    {"where", Op::kWhere, 3},
    {"softcap", Op::kSoftcap, 2},
});

inline constexpr auto kPrefixes = std::to_array<Spelling>({{"-", Op::kNegate}, {"~", Op::kNot}});

// The printer takes an operation's first spelling.
inline constexpr auto kInfixes = std::to_array<Spelling>({
    {"<", Op::kLess, 2, Precedence::kComparison},
    {"<=", Op::kLessEqual, 2, Precedence::kComparison},
    {">", Op::kLess, 2, Precedence::kComparison, true},
    {">=", Op::kLessEqual, 2, Precedence::kComparison, true},
    {"==", Op::kEqual, 2, Precedence::kComparison},
    {"!=", Op::kNotEqual, 2, Precedence::kComparison},
    {"|", Op::kOr, 2, Precedence::kOr},
    {"^", Op::kXor, 2, Precedence::kXor},
    {"&", Op::kAnd, 2, Precedence::kAnd},
    {"<<", Op::kShiftLeft, 2, Precedence::kShift},
    {">>", Op::kShiftRight, 2, Precedence::kShift},
    {"+", Op::kAdd, 2, Precedence::kSum},
    {"-", Op::kSubtract, 2, Precedence::kSum},
    {"*", Op::kMultiply, 2, Precedence::kProduct},
    {"/", Op::kDivide, 2, Precedence::kProduct},
    {"//", Op::kFloorDivide, 2, Precedence::kProduct},
    {"%", Op::kRemainder, 2, Precedence::kProduct},
});

// These are also the calls that convert.
constexpr std::array<std::string_view, 3> enum_names(Type) { return {"bool", "int", "float"}; }

// Both give null if the table has no such entry.
constexpr const Spelling* find_spelling(std::span<const Spelling> table, std::string_view text) {
  const auto found = std::ranges::find(table, text, &Spelling::text);
  return found == table.end() ? nullptr : &*found;
}

constexpr const Spelling* find_spelling(std::span<const Spelling> table, Op op) {
  const auto found = std::ranges::find(table, op, &Spelling::op);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace attune::expr
