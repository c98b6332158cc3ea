#pragma once

#include <vector>

#include "simulator/machine/launch.h"
#include "simulator/timing/compute_unit.h"
#include "simulator/timing/dispatch.h"

namespace attune::sim {

struct Estimate {
  ChipTime time;
  double hbm_terabytes_per_second = 0;  // What the model takes the chip to reach.
  uint64_t workgroups = 0;
  size_t sampled_workgroups = 0;
  int occupancy = 0;  // The workgroups that a compute unit can hold.
  // For each instruction: how often the launch's waves execute it, what one execution asks of LDS and memory,
  // and where the cycles of the simulated executions went.
  std::vector<double> executions;
  std::vector<AccessCost> access_costs;
  std::vector<InstructionCycles> cycles;
};

// Predicts how long a launch takes, from its instructions and addresses alone.
//
// It traces a sample of workgroups, runs a few of them on a cycle model of one compute unit with their long
// loops shortened, extrapolates to the others of their kind by their number of instructions, and dispatches
// them all over the chip.
//
// With `is_warm`, the launch has just run before, and what fits in the last-level cache is still there.
Estimate estimate(const Launch& launch, const TimingConstants& constants, bool is_warm);

}  // namespace attune::sim
