#pragma once

#include <cstdint>
#include <vector>

#include "simulator/timing/sampling.h"

namespace attune::sim {

// What one execution of an instruction asks of LDS and of the caches, on average.
struct AccessCost {
  double lds_cycles = 0;
  double lds_conflict_cycles = 0;
  double lds_bytes = 0;
  double requested_bytes = 0;
  // The cache lines that are asked of each level.
  double l1_lines = 0;
  double l2_lines = 0;
  double last_level_lines = 0;
  double hbm_lines = 0;

  void add(const AccessCost& other, double times);
};

// The cost of each instruction, from the addresses of its first few executions in one workgroup.
//
// Caches are taken to be large enough for what is used at about the same time. So a line comes from L2 once
// for each workgroup, from the last level once for all the workgroups that run together on one die, and from
// HBM once for all dies. `concurrent_workgroups` is how many run together on the chip.
std::vector<AccessCost> measure_access_costs(const Launch& launch, const Blocks& blocks,
                                             const Samples::Sample& sample, uint64_t concurrent_workgroups);

}  // namespace attune::sim
