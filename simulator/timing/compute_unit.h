#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "simulator/timing/operations.h"
#include "simulator/timing/trace.h"

namespace attune::sim {

// What a wave spends its cycles on.
enum class Activity : uint8_t {
  issuing,
  wait_states,
  matrix_pipe,  // Waiting for a unit that this wave or another is using.
  vector_pipe,
  issue_slot,
  lds_queue,
  memory_queue,
  lds_latency,  // s_waitcnt lgkmcnt, which also covers scalar loads.
  memory_latency,
  barrier,
};
inline constexpr size_t kActivities = static_cast<size_t>(Activity::barrier) + 1;

struct InstructionCycles {
  uint64_t executions = 0;
  std::array<double, kActivities> cycles{};
};

struct ComputeUnitRun {
  double cycles = 0;
  std::vector<InstructionCycles> instructions;
};

// Runs `workgroups` copies of a trace, `resident` at a time, on one compute unit, cycle by cycle. Each takes
// `start_cycles` to start.
ComputeUnitRun run_compute_unit(const Blocks& blocks, const std::vector<Operation>& operations,
                                const Trace& trace, int resident, int workgroups, double start_cycles);

}  // namespace attune::sim
