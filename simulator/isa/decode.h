#pragma once

#include "simulator/isa/instruction.h"

namespace attune::sim {

// Fills in the opcode, operands, modifiers and register uses of an instruction from its `text` and `words`.
//
// The text is LLVM's disassembly. It is the one stable form in which LLVM says which operand is which: the
// tables that name an MCInst's operands are private to the AMDGPU back end.
//
// An opcode, operand or modifier that the simulator does not model gives OpcodeTable::unsupported().
void decode(Instruction& instruction);

}  // namespace attune::sim
