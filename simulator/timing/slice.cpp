#include "simulator/timing/slice.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "simulator/checks/findings.h"
#include "simulator/failure.h"
#include "simulator/isa/operands.h"
#include "simulator/timing/divergence.h"

namespace attune::sim {
namespace {

using Action = Slice::Action;

// The places that hold values: each register, and then the contents of LDS and of scratch memory.
constexpr int kLdsContents = kRegisterCount;
constexpr int kScratchContents = kRegisterCount + 1;

// The places whose values are needed, each with the divergence depth of the outermost instruction that needs
// it. A write at a greater depth may leave some of those lanes as they were.
class Places {
 public:
  Places() { depths_.fill(kNotNeeded); }

  bool operator[](int place) const { return depths_[place] != kNotNeeded; }
  bool operator==(const Places&) const = default;

  void add(int place, uint8_t depth) { depths_[place] = std::min(depths_[place], depth); }
  void overwrite(int place, uint8_t depth) {
    if (depth <= depths_[place]) depths_[place] = kNotNeeded;
  }
  void merge(const Places& other) {
    for (size_t place = 0; place < depths_.size(); ++place) add(place, other.depths_[place]);
  }
  void widen_to(uint8_t depth) {
    for (uint8_t& own : depths_) own = own == kNotNeeded ? own : std::min(own, depth);
  }

 private:
  static constexpr uint8_t kNotNeeded = 0xff;
  std::array<uint8_t, kRegisterCount + 2> depths_;
};

struct Needed {
  Places at_all;
  Places exactly;  // Not only as an input of float arithmetic.

  void merge(const Needed& other) {
    at_all.merge(other.at_all);
    exactly.merge(other.exactly);
  }
  bool operator==(const Needed&) const = default;
};

// The place that stands for the memory which the instruction touches, unless that is device memory.
std::optional<int> private_contents(const Instruction& instruction) {
  if (instruction.has(kScratch)) return kScratchContents;
  if (instruction.unit() == Unit::lds || instruction.modifiers.to_lds) return kLdsContents;
  return std::nullopt;
}

bool writes_any(const Instruction& instruction, const Places& places) {
  for (const RegisterUse& use : instruction.writes) {
    for (int reg = use.first; reg < use.end(); ++reg) {
      if (places[reg]) return true;
    }
  }
  const std::optional<int> contents = private_contents(instruction);
  return contents && (instruction.has(kStores) || instruction.modifiers.to_lds) && places[*contents];
}

// The last type in a mnemonic is that of the sources.
bool reads_floats(const Instruction& instruction) {
  return instruction.is_vector_alu() &&
         (instruction.mnemonic().ends_with("f32") || instruction.mnemonic().ends_with("f16"));
}

std::optional<Action> action_for(const Instruction& instruction, const Needed& needed, Slice::Goal goal) {
  const Unit unit = instruction.unit();
  if (unit == Unit::branch || unit == Unit::barrier || unit == Unit::end) return Action::execute;
  if (writes_any(instruction, needed.at_all)) {
    const bool is_tensor_load = instruction.has(kLoads) && unit != Unit::scalar_memory &&
                                !instruction.has(kScratch) && !writes_any(instruction, needed.exactly);
    if (unit == Unit::matrix || is_tensor_load) return Action::write_ones;
    if (instruction.has(kStores) && !private_contents(instruction)) {
      fail(Status::launch_failure, "cannot estimate a kernel that is steered by `{}`", instruction.text);
    }
    return Action::execute;
  }
  return goal == Slice::Goal::addresses && Slice::has_addresses(instruction) ? std::optional(Action::announce)
                                                                             : std::nullopt;
}

// From what is needed after a step to what is needed before it.
void step_back(const Instruction& instruction, Action action, uint8_t depth, Needed& needed) {
  const bool is_exact = instruction.unit() == Unit::branch ||
                        instruction.mnemonic().starts_with("v_cvt_f32_") ||
                        (!reads_floats(instruction) && writes_any(instruction, needed.exactly));
  const auto need = [&](int place, bool exactly) {
    needed.at_all.add(place, depth);
    if (exactly) needed.exactly.add(place, depth);
  };
  for (const RegisterUse& use : instruction.writes) {
    const uint8_t write_depth = use.is_vector() && instruction.unit() != Unit::matrix ? depth : 0;
    for (int reg = use.first; reg < use.end() && action != Action::announce; ++reg) {
      needed.at_all.overwrite(reg, write_depth);
      needed.exactly.overwrite(reg, write_depth);
    }
  }
  for (const RegisterUse& use : instruction.reads) {
    const bool is_address = use.role == Role::address || use.role == Role::implicit;
    if (action == Action::write_ones && use.role != Role::implicit) continue;
    if (action == Action::announce && !is_address) continue;
    for (int reg = use.first; reg < use.end(); ++reg) need(reg, is_exact || is_address);
  }
  const std::optional<int> contents = private_contents(instruction);
  if (contents && action == Action::execute && instruction.has(kLoads)) need(*contents, is_exact);
}

}  // namespace

Slice::Slice(const Blocks& blocks, Goal goal) : blocks_(blocks), steps_(blocks.list.size()) {
  const std::vector<uint8_t> depths = divergence_depths(blocks);
  std::vector<Needed> at_entry(blocks.list.size());
  // Another wave may read what this one writes to LDS, whichever path each takes.
  Needed everywhere;
  for (bool has_changed = true; has_changed;) {
    has_changed = false;
    for (size_t id = blocks.list.size(); id-- > 0;) {
      const Block& block = blocks.list[id];
      Needed needed = everywhere;
      for (const uint32_t successor : block.successors) needed.merge(at_entry[successor]);
      steps_[id].clear();
      for (uint32_t index = block.end; index-- > block.first;) {
        const Instruction& instruction = blocks.kernel.instructions[index];
        if (changes_exec(instruction)) {
          const uint8_t depth =
              only_narrows_exec(instruction) ? depths[index] : std::max(depths[index] - 1, 0);
          needed.at_all.widen_to(depth);
          needed.exactly.widen_to(depth);
        }
        const auto add_step = [&](Action action) {
          steps_[id].push_back({&instruction, action});
          step_back(instruction, action, depths[index], needed);
        };
        const std::optional<Action> action = action_for(instruction, needed, goal);
        if (action) add_step(*action);
        if (action == Action::write_ones && goal == Goal::addresses && has_addresses(instruction))
          add_step(Action::announce);
      }
      std::ranges::reverse(steps_[id]);
      if (needed.at_all[kLdsContents]) {
        everywhere.at_all.add(kLdsContents, 0);
        everywhere.exactly.add(kLdsContents, 0);
      }
      needed.merge(at_entry[id]);
      has_changed |= std::exchange(at_entry[id], needed) != needed;
    }
  }
}

void Slice::write_ones(Wave& wave, const Instruction& instruction) {
  static constexpr Lanes kOnes = [] {
    Lanes ones;
    ones.fill(std::bit_cast<uint32_t>(1.0F));
    return ones;
  }();
  const Operand& destination = instruction.destinations[0];
  const LaneMask lanes = instruction.unit() == Unit::matrix ? kAllLanes : wave.exec();
  for (int i = 0; i < destination.count; ++i) write_masked(*wave.vector(destination.first + i), kOnes, lanes);
}

void SliceObserver::report(const Wave& wave, Problem problem, const std::string& message) {
  if (!wave.addresses_only) Findings({}).add(wave, problem, message);
}

}  // namespace attune::sim
