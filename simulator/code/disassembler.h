#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "simulator/chip.h"
#include "simulator/isa/instruction.h"

namespace attune::sim {

// Decodes the machine code that starts at `address`, and resolves its branches.
//
// The result ends with one more instruction, which fails: the target of whatever leaves the code.
std::vector<Instruction> disassemble(Arch arch, std::span<const uint8_t> code, uint64_t address);

// The index of the instruction at `address`, or of that last one if there is none.
uint32_t instruction_index(const std::vector<Instruction>& instructions, uint64_t address);

}  // namespace attune::sim
