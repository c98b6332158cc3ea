#pragma once

#include <array>
#include <cstdint>

#include "simulator/checks/findings.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// Checks the dependences that the hardware does not: those that software must cover with independent
// instructions or s_nop. The rules are tables 11 and 38 of the CDNA4 ISA guide, and LLVM's for gfx942.
class WaitStates {
 public:
  // Call it for each instruction of one wave.
  void observe(const Wave& wave, Findings& findings);

 private:
  struct Use {
    const Instruction* instruction = nullptr;
    int64_t time = 0;  // The wait states that had passed when it was done issuing.
  };

  void require(const Wave& wave, int reg, const Use& earlier, int needed, Findings& findings) const;

  int64_t now_ = 0;
  std::array<Use, kRegisterCount> writes_{};
  // Reads that go on after their instruction has issued: a matrix instruction's C, and a wide store's data.
  std::array<Use, kRegisterCount> slow_reads_{};
};

}  // namespace attune::sim
