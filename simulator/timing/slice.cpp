#include "simulator/timing/slice.h"

#include <algorithm>
#include <bitset>
#include <optional>

#include "simulator/checks/findings.h"
#include "simulator/failure.h"

namespace attune::sim {
namespace {

using Action = Slice::Action;

// The registers whose values matter, and two more bits for the contents of LDS and of scratch memory.
constexpr int kLdsContents = kRegisterCount;
constexpr int kScratchContents = kRegisterCount + 1;
using Needed = std::bitset<kRegisterCount + 2>;

// How many divergent regions enclose the instruction after this one, going by the idioms that open and close
// them.
int divergence_after(const Instruction& instruction, int depth) {
  constexpr int kDeepest = 8;
  const auto writes_exec = [](const RegisterUse& use) {
    return use.first == kExec || use.first == kExec + 1;
  };
  if (std::ranges::none_of(instruction.writes, writes_exec)) return depth;
  if (instruction.text == "s_mov_b64 exec, -1") return 0;
  if (instruction.text.starts_with("s_or_b64 exec, exec")) return std::max(depth - 1, 0);
  const bool opens =
      instruction.text.starts_with("s_and_saveexec") || instruction.text.starts_with("s_mov_b64");
  return opens ? std::min(depth + 1, kDeepest) : std::max(depth, 1);
}

// For each instruction, whether some lanes may be inactive, and so keep what their registers held.
std::vector<bool> find_divergent(const Blocks& blocks) {
  const std::vector<Instruction>& code = blocks.kernel.instructions;
  std::vector<bool> is_divergent(code.size());
  std::vector<int> depths(blocks.list.size(), -1);
  std::vector<uint32_t> pending = {blocks.of_instruction[blocks.kernel.entry]};
  depths[pending[0]] = 0;
  while (!pending.empty()) {
    const Block& block = blocks.list[pending.back()];
    int depth = depths[pending.back()];
    pending.pop_back();
    for (uint32_t index = block.first; index < block.end; ++index) {
      is_divergent[index] = depth > 0;
      depth = divergence_after(code[index], depth);
    }
    for (const uint32_t successor : block.successors) {
      if (depth <= depths[successor]) continue;
      depths[successor] = depth;
      pending.push_back(successor);
    }
  }
  return is_divergent;
}

// The bit that stands for the memory which the instruction touches, unless that is device memory.
std::optional<int> private_contents(const Instruction& instruction) {
  if (instruction.has(kScratch)) return kScratchContents;
  if (instruction.unit() == Unit::lds || instruction.modifiers.to_lds) return kLdsContents;
  return std::nullopt;
}

std::optional<Action> action_for(const Instruction& instruction, const Needed& needed, Slice::Goal goal) {
  const Unit unit = instruction.unit();
  if (unit == Unit::branch || unit == Unit::barrier || unit == Unit::end) return Action::execute;
  bool is_needed = false;
  for (const RegisterUse& use : instruction.writes) {
    for (int reg = use.first; reg < use.end(); ++reg) is_needed |= needed[reg];
  }
  const std::optional<int> contents = private_contents(instruction);
  if (contents && (instruction.has(kStores) || instruction.modifiers.to_lds)) is_needed |= needed[*contents];
  if (is_needed && unit == Unit::matrix) return Action::write_zeros;
  if (is_needed && !contents && instruction.has(kStores)) {
    fail(Status::launch_failure, "cannot estimate a kernel that is steered by `{}`", instruction.text);
  }
  if (is_needed) return Action::execute;
  const bool has_addresses = instruction.has(kLoads | kStores) && !instruction.has(kScratch);
  return has_addresses && goal == Slice::Goal::addresses ? std::optional(Action::announce) : std::nullopt;
}

// From what is needed after a step to what is needed before it.
void step_back(const Instruction& instruction, Action action, bool is_divergent, Needed& needed) {
  if (action != Action::announce) {
    for (const RegisterUse& use : instruction.writes) {
      if (use.is_vector() && is_divergent && action == Action::execute) continue;
      for (int reg = use.first; reg < use.end(); ++reg) needed.reset(reg);
    }
  }
  if (action == Action::write_zeros) return;
  for (const RegisterUse& use : instruction.reads) {
    if (action == Action::announce && use.role != Role::address && use.role != Role::implicit) continue;
    for (int reg = use.first; reg < use.end(); ++reg) needed.set(reg);
  }
  const std::optional<int> contents = private_contents(instruction);
  if (contents && action == Action::execute && instruction.has(kLoads)) needed.set(*contents);
}

}  // namespace

Slice::Slice(const Blocks& blocks, Goal goal) : blocks_(blocks), steps_(blocks.list.size()) {
  const std::vector<bool> is_divergent = find_divergent(blocks);
  std::vector<Needed> at_entry(blocks.list.size());
  // Another wave may read what this one writes to LDS, whichever path each takes.
  Needed everywhere;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t id = blocks.list.size(); id-- > 0;) {
      const Block& block = blocks.list[id];
      Needed needed = everywhere;
      for (const uint32_t successor : block.successors) needed |= at_entry[successor];
      steps_[id].clear();
      for (uint32_t index = block.end; index-- > block.first;) {
        const Instruction& instruction = blocks.kernel.instructions[index];
        const std::optional<Action> action = action_for(instruction, needed, goal);
        if (!action) continue;
        steps_[id].push_back({&instruction, *action});
        step_back(instruction, *action, is_divergent[index], needed);
      }
      std::ranges::reverse(steps_[id]);
      everywhere[kLdsContents] = needed[kLdsContents];
      has_changed |= (needed & ~at_entry[id]).any();
      at_entry[id] |= needed;
    }
  }
}

void Slice::write_zeros(Wave& wave, const Instruction& instruction) {
  std::fill_n(wave.vector(instruction.destinations[0].first), instruction.destinations[0].count, Lanes{});
}

void SliceObserver::report(const Wave& wave, Problem problem, const std::string& message) {
  if (!wave.addresses_only) Findings({}).add(wave, problem, message);
}

}  // namespace attune::sim
