#pragma once

#include <cstdint>
#include <vector>

#include "simulator/checks/findings.h"
#include "simulator/machine/launch.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// Logs a launch's memory accesses, and finds the bytes whose value depends on the order of waves or
// workgroups.
//
// Two waves are ordered only by a barrier of their workgroup. Accesses at device scope (atomics, and those
// with sc1) do not race with each other; what a kernel orders by means of them is beyond this check.
class MemoryRaces {
 public:
  void observe(const Wave& wave, const Access& access, uint32_t barriers_passed);
  void merge(const MemoryRaces& other);
  void check(const Launch& launch, Findings& findings);

 private:
  struct Run {
    uint64_t address;
    const Instruction* instruction;
    uint32_t bytes;
    uint32_t barriers_passed;
    uint64_t workgroup : 59;
    uint64_t wave : 5;

    uint64_t end() const { return address + bytes; }
  };

  static void report_if_unordered(const Launch& launch, const Run& run, const Run& write, Findings& findings);

  std::vector<Run> reads_;
  std::vector<Run> writes_;
};

}  // namespace attune::sim
