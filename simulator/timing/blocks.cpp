#include "simulator/timing/blocks.h"

#include <numeric>

namespace attune::sim {

Blocks::Blocks(const Kernel& kernel) : kernel(kernel) {
  const std::vector<Instruction>& code = kernel.instructions;
  std::vector<bool> starts_block(code.size() + 1);
  starts_block[0] = starts_block[kernel.entry] = true;
  for (size_t index = 0; index < code.size(); ++index) {
    const Unit unit = code[index].unit();
    if (unit == Unit::branch) starts_block[code[index].target] = true;
    if (unit == Unit::branch || unit == Unit::barrier || unit == Unit::end) starts_block[index + 1] = true;
  }
  for (uint32_t index = 0; index < code.size(); ++index) {
    if (starts_block[index]) list.push_back({index, index});
    ++list.back().end;
    of_instruction.push_back(list.size() - 1);
  }
  for (Block& block : list) {
    const Instruction& last = code[block.end - 1];
    block.ends_with_barrier = last.unit() == Unit::barrier;
    if (last.has(kIndirect)) {
      block.successors.resize(list.size());
      std::iota(block.successors.begin(), block.successors.end(), 0);
    } else if (last.unit() == Unit::branch) {
      block.successors.push_back(of_instruction[last.target]);
    }
    const bool falls_through =
        last.unit() == Unit::branch ? last.has(kConditional) : last.unit() != Unit::end;
    if (falls_through) block.successors.push_back(of_instruction[block.end]);
  }
}

}  // namespace attune::sim
