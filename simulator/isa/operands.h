#pragma once

#include <cstring>

#include "simulator/isa/instruction.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// How an instruction understands a register. It decides what modifiers and inline constants mean.
enum class Format { bits32, f32, bits16, f16 };

[[gnu::noinline]] void read_modified(const Wave& wave, const Instruction& instruction, int source,
                                     Format format, Lanes& lanes);
[[gnu::noinline]] void write_modified(Wave& wave, const Instruction& instruction, Format format,
                                      Lanes& result);
// Dword `part` of a source that has several, with no modifiers applied.
[[gnu::noinline]] void broadcast_part(const Wave& wave, const Operand& operand, int part, Lanes& lanes);
[[gnu::noinline]] void write_masked(Lanes& to, const Lanes& from, LaneMask lanes);

// A source of a vector instruction, after DPP, SDWA, op_sel, abs, neg and flushing. A 16-bit value is in the
// low half. `buffer` holds the result unless a register already does.
inline const Lanes& read_source(const Wave& wave, const Instruction& instruction, int source, Format format,
                                Lanes& buffer) {
  const Operand& operand = instruction.sources[source];
  const bool flushes = format == Format::f32 && (wave.mode & Wave::kKeepsInputDenormals) == 0;
  if (operand.kind == Operand::Kind::vector && !operand.modified && !flushes)
    return *wave.vector(operand.first);
  read_modified(wave, instruction, source, format, buffer);
  return buffer;
}

inline const Lanes& read_part(const Wave& wave, const Operand& operand, int part, Lanes& buffer) {
  if (operand.kind == Operand::Kind::vector) return *wave.vector(operand.first + part);
  broadcast_part(wave, operand, part, buffer);
  return buffer;
}

// Writes the active lanes of a register.
inline void write_register(Wave& wave, int reg, const Lanes& result) {
  write_masked(*wave.vector(reg), result, wave.exec());
}

// Writes a one-register result through omod, clamp, flushing, op_sel, SDWA and DPP. It may change `result`.
inline void write_result(Wave& wave, const Instruction& instruction, Format format, Lanes& result) {
  const bool flushes = format == Format::f32 && (wave.mode & Wave::kKeepsOutputDenormals) == 0;
  if (instruction.destinations[0].modified || flushes || instruction.has(kKeepsHalf)) {
    write_modified(wave, instruction, format, result);
  } else {
    write_register(wave, instruction.destinations[0].first, result);
  }
}

// Writes one bit a lane to a pair of scalar registers. Inactive lanes get 0.
[[gnu::noinline]] LaneMask write_lane_mask(Wave& wave, const Operand& destination,
                                           const PerLane<uint8_t>& bits);

// A 64-bit scalar source. An inline float constant is a double there.
uint64_t read_scalar64(const Wave& wave, const Operand& operand);

}  // namespace attune::sim
