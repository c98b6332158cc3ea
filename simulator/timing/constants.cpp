#include "simulator/timing/constants.h"

#include <utility>

#include "simulator/failure.h"

namespace attune::sim {

TimingConstants TimingConstants::of(const Chip& chip) {
  TimingConstants constants{.transcendental_cycles = 8,
                            .l2_terabytes_per_second = 17.6,
                            .last_level_terabytes_per_second = 7.6,
                            .hbm_terabytes_per_second = 6.0,
                            .launch_us = 1.5,
                            .hbm_latency_cycles = 1364,
                            .power_stretch = 1.621,
                            .burst_stretch = 2.991,
                            .workgroup_start_cycles = 4926};
  if (chip.arch == Arch::gfx942) {
    constants.transcendental_cycles = 16;
    constants.l2_terabytes_per_second = 15.4;
    constants.last_level_terabytes_per_second = 5.8;
    constants.hbm_terabytes_per_second = 3.96;
    constants.hbm_latency_cycles = 900;
    constants.power_stretch = 2.034;
    constants.burst_stretch = 2.31;
  }
  return constants;
}

double& TimingConstants::named(std::string_view name) {
  const std::pair<std::string_view, double*> constants[] = {
      {"transcendental_cycles", &transcendental_cycles},
      {"l2_terabytes_per_second", &l2_terabytes_per_second},
      {"last_level_terabytes_per_second", &last_level_terabytes_per_second},
      {"hbm_terabytes_per_second", &hbm_terabytes_per_second},
      {"hbm_latency_cycles", &hbm_latency_cycles},
      {"power_stretch", &power_stretch},
      {"burst_stretch", &burst_stretch},
      {"workgroup_start_cycles", &workgroup_start_cycles},
      {"launch_us", &launch_us}};
  for (const auto& [known, value] : constants) {
    if (known == name) return *value;
  }
  fail(Status::not_found, "the timing model has no constant named {}", name);
}

}  // namespace attune::sim
