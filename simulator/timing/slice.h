#pragma once

#include <cstdint>
#include <vector>

#include "simulator/machine/wave.h"
#include "simulator/timing/blocks.h"

namespace attune::sim {

// The instructions that decide where a kernel goes, and perhaps what it addresses. Timing depends on nothing
// else, and running them alone is a hundred times faster than running the kernel.
//
// The slice stops at tensor data: the results of matrix instructions, and loads that only feed float
// arithmetic. It takes them all to be 1. So a branch on such data, like the one around a lazy rescale, goes
// the way that it goes for constant data. Nothing is written to device memory.
class Slice {
 public:
  enum class Goal { control, addresses };

  enum class Action : uint8_t {
    execute,
    announce,  // A memory or LDS instruction of which only the addresses are wanted.
    write_ones,
  };

  struct Step {
    const Instruction* instruction;
    Action action;
  };

  Slice(const Blocks& blocks, Goal goal);

  static bool has_addresses(const Instruction& instruction) {
    return instruction.has(kLoads | kStores) && !instruction.has(kScratch);
  }

  // Runs the rest of the wave's block, and returns the number of steps. `wants(instruction)` hears of each
  // instruction that has addresses, and may decline one that is there only for them.
  template <class Wants>
  int run_block(Wave& wave, Wants wants) const {
    const uint32_t block = blocks_.of_instruction[wave.next];
    const Instruction* first = &blocks_.kernel.instructions[wave.next];
    wave.next = blocks_.list[block].end;
    for (const Step& step : steps_[block]) {
      if (step.instruction < first) continue;
      const bool is_declined =
          step.action != Action::write_ones && has_addresses(*step.instruction) && !wants(*step.instruction);
      if (is_declined && step.action == Action::announce) continue;
      wave.current = step.instruction;
      wave.addresses_only = step.action == Action::announce;
      (step.action == Action::write_ones ? write_ones : step.instruction->opcode->execute)(wave,
                                                                                           *step.instruction);
    }
    return steps_[block].size() + 1;
  }

 private:
  static void write_ones(Wave& wave, const Instruction& instruction);

  const Blocks& blocks_;
  std::vector<std::vector<Step>> steps_;
};

// Watches a slice run. A load that steers the kernel must be in bounds, and nothing else is checked.
class SliceObserver : public Observer {
 public:
  void lds_access(const Wave& /*wave*/, const Access& /*access*/) override {}
  void memory_access(const Wave& /*wave*/, const Access& /*access*/) override {}
  void report(const Wave& wave, Problem problem, const std::string& message) override;
};

}  // namespace attune::sim
