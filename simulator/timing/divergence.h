#pragma once

#include <cstdint>
#include <vector>

#include "simulator/timing/blocks.h"

namespace attune::sim {

bool changes_exec(const Instruction& instruction);
bool only_narrows_exec(const Instruction& instruction);

// For each instruction, how many divergent regions enclose it, going by the idioms with which compilers open
// and close them. At depth 0 all of a wave's lanes are active.
std::vector<uint8_t> divergence_depths(const Blocks& blocks);

}  // namespace attune::sim
