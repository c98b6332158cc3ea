// v_cmp and v_cmpx.

#include <cmath>
#include <span>

#include "simulator/isa/lane_operation.h"

namespace attune::sim {
namespace {

// A condition's place in these lists is the set of outcomes that satisfy it: 1 less, 2 equal, 4 greater and
// 8 unordered.
constexpr const char* kIntegerConditions[] = {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};
constexpr const char* kFloatConditions[] = {"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                                            "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};

void write_outcome(Wave& wave, const Instruction& instruction, const PerLane<uint8_t>& holds) {
  const LaneMask mask = write_lane_mask(wave, instruction.destinations[0], holds);
  if (instruction.has(kWritesExec)) wave.set_pair(kExec, mask);
}

template <class T>
void compare(Wave& wave, const Instruction& instruction) {
  const Source<T> a(wave, instruction, 0);
  const Source<T> b(wave, instruction, 1);
  const uint32_t accepted = instruction.opcode->parameter;
  PerLane<uint8_t> holds;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t outcome = a[lane] < b[lane] ? 1 : a[lane] == b[lane] ? 2 : a[lane] > b[lane] ? 4 : 8;
    holds[lane] = (outcome & accepted) != 0;
  }
  write_outcome(wave, instruction, holds);
}

// Classes, from bit 0: signalling NaN, quiet NaN, -infinity, -normal, -denormal, -0, and the last four
// mirrored.
template <class Bits, int kFractionBits>
void classify(Wave& wave, const Instruction& instruction) {
  constexpr uint32_t kSign = 1U << (8 * sizeof(Bits) - 1);
  constexpr uint32_t kSmallestNormal = 1U << kFractionBits;
  constexpr uint32_t kInfinity = kSign - kSmallestNormal;
  const Source<Bits> value(wave, instruction, 0);
  const Source<uint32_t> accepted(wave, instruction, 1);
  PerLane<uint8_t> holds;
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t magnitude = value[lane] & (kSign - 1);
    const int size = (magnitude > 0) + (magnitude >= kSmallestNormal) + (magnitude == kInfinity);
    int bit = value[lane] & kSign ? 5 - size : 6 + size;
    if (magnitude > kInfinity) bit = magnitude >> (kFractionBits - 1) & 1;
    holds[lane] = accepted[lane] >> bit & 1;
  }
  write_outcome(wave, instruction, holds);
}

void add_both_forms(OpcodeTable& table, const std::string& name, Handler handler, uint32_t accepted = 0) {
  table.add("v_cmp_" + name, {handler, Unit::vector, "dss", 0, accepted});
  table.add("v_cmpx_" + name, {handler, Unit::vector, "dss", kWritesExec, accepted});
}

template <class T>
void add_comparisons(OpcodeTable& table, const std::string& type, std::span<const char* const> conditions) {
  for (uint32_t accepted = 0; accepted < conditions.size(); ++accepted) {
    add_both_forms(table, conditions[accepted] + type, vectorized<compare<T>>(), accepted);
  }
}

}  // namespace

void add_comparison_opcodes(OpcodeTable& table) {
  add_comparisons<float>(table, "_f32", kFloatConditions);
  add_comparisons<Half>(table, "_f16", kFloatConditions);
  add_comparisons<int16_t>(table, "_i16", kIntegerConditions);
  add_comparisons<uint16_t>(table, "_u16", kIntegerConditions);
  add_comparisons<int32_t>(table, "_i32", kIntegerConditions);
  add_comparisons<uint32_t>(table, "_u32", kIntegerConditions);
  add_comparisons<int64_t>(table, "_i64", kIntegerConditions);
  add_comparisons<uint64_t>(table, "_u64", kIntegerConditions);
  add_both_forms(table, "class_f32", classify<uint32_t, 23>);
  add_both_forms(table, "class_f16", classify<uint16_t, 10>);
}

}  // namespace attune::sim
