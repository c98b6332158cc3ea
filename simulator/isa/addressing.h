#pragma once

#include "simulator/isa/instruction.h"
#include "simulator/machine/wave.h"

// How each family of memory instructions forms its addresses.

namespace attune::sim {

// An access whose lanes may each be cut short by a buffer's range check.
struct CheckedAccess {
  Access whole;                // The lanes that are in range from first byte to last.
  LaneMask partial_lanes = 0;  // The lanes of which only the first `partial_dwords` are.
  PerLane<uint8_t> partial_dwords;
};

// global_ and flat_: a 64-bit vector address, or a scalar base and a 32-bit vector offset.
CheckedAccess address_global(const Wave& wave, const Instruction& instruction, uint32_t bytes);

// buffer_: a descriptor, a vector index and offset, and a scalar offset.
CheckedAccess address_buffer(const Wave& wave, const Instruction& instruction, uint32_t bytes);

}  // namespace attune::sim
