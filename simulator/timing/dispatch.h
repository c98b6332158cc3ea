#pragma once

#include <cstdint>
#include <vector>

#include "simulator/timing/constants.h"
#include "simulator/timing/sampling.h"

namespace attune::sim {

// What one sampled workgroup costs. Cycles are at the peak clock.
struct WorkgroupCost {
  double cycles_alone = 0;
  double cycles_crowded = 0;  // When its compute unit holds as many workgroups as it can.
  double matrix_cycles = 0;   // Summed over the SIMDs.
  double l2_bytes = 0;
  double last_level_bytes = 0;
  double hbm_bytes = 0;
};

struct ChipTime {
  double time_us = 0;
  double cycles = 0;             // What the launch would take with no limit on power or bandwidth.
  double matrix_use = 0;         // The share of those cycles in which the chip's matrix pipes are busy.
  double power_stretch = 1;      // The peak clock over the clock that the power limit allows.
  double bandwidth_stretch = 1;  // How much longer the launch takes for want of cache and HBM bandwidth.
};

// Deals a launch's workgroups to the dies in turn, and within a die to whichever compute unit has room for
// one of its `resident`. Then it slows the whole chip to what its bandwidth and its power limit allow.
// `costs` has an entry for each sample.
ChipTime dispatch(const Launch& launch, const TimingConstants& constants, const Samples& samples,
                  const std::vector<WorkgroupCost>& costs, int resident);

// Calls `visit(position, sample index, weight)` for a launch's workgroups in order. Of a huge grid it visits
// evenly spaced ones, whose weight says how many each stands for.
template <class Visit>
void for_each_workgroup(const Launch& launch, const Samples& samples, Visit visit) {
  constexpr uint64_t kMostWorkgroups = 1 << 17;
  const uint64_t count = volume(launch.geometry.grid);
  const uint64_t stride = (count - 1) / kMostWorkgroups | 1;
  for (uint64_t id = 0; id < count; id += stride) visit(id / stride, samples.index_for(id), stride);
}

}  // namespace attune::sim
