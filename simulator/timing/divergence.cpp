#include "simulator/timing/divergence.h"

#include <algorithm>

namespace attune::sim {
namespace {

constexpr int kDeepest = 8;

int depth_after(const Instruction& instruction, int depth) {
  if (!changes_exec(instruction)) return depth;
  if (instruction.text == "s_mov_b64 exec, -1") return 0;
  if (instruction.mnemonic() == "s_or_b64") return std::max(depth - 1, 0);
  const bool opens = instruction.mnemonic() == "s_and_saveexec_b64" || instruction.mnemonic() == "s_mov_b64";
  return opens ? std::min(depth + 1, kDeepest) : std::max(depth, 1);
}

}  // namespace

bool changes_exec(const Instruction& instruction) {
  return std::ranges::any_of(instruction.writes, [](const RegisterUse& use) {
    return use.first == kExec || use.first == kExec + 1;
  });
}

bool only_narrows_exec(const Instruction& instruction) {
  return instruction.mnemonic() == "s_and_saveexec_b64" ||
         instruction.text.starts_with("s_and_b64 exec, exec") ||
         instruction.text.starts_with("s_andn2_b64 exec, exec");
}

std::vector<uint8_t> divergence_depths(const Blocks& blocks) {
  const std::vector<Instruction>& code = blocks.kernel.instructions;
  std::vector<uint8_t> depths(code.size());
  std::vector<int> at_entry(blocks.list.size(), -1);
  std::vector<uint32_t> pending = {blocks.of_instruction[blocks.kernel.entry]};
  at_entry[pending[0]] = 0;
  while (!pending.empty()) {
    const Block& block = blocks.list[pending.back()];
    int depth = at_entry[pending.back()];
    pending.pop_back();
    for (uint32_t index = block.first; index < block.end; ++index) {
      depths[index] = depth;
      depth = depth_after(code[index], depth);
    }
    for (const uint32_t successor : block.successors) {
      if (depth <= at_entry[successor]) continue;
      at_entry[successor] = depth;
      pending.push_back(successor);
    }
  }
  return depths;
}

}  // namespace attune::sim
