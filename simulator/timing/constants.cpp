#include "simulator/timing/constants.h"

#include <utility>

#include "simulator/failure.h"

namespace attune::sim {

TimingConstants TimingConstants::of(const Chip& chip) {
  if (chip.arch == Arch::gfx942) {
    return {.transcendental_cycles = 16,
            .l2_terabytes_per_second = 15.4,
            .last_level_terabytes_per_second = 5.8,
            .hbm_terabytes_per_second = 3.96,
            .hbm_latency_cycles = 900,
            .power_stretch = 1.9,
            .workgroup_start_cycles = 1000,
            .launch_us = 2.5};
  }
  return {.transcendental_cycles = 8,
          .l2_terabytes_per_second = 17.6,
          .last_level_terabytes_per_second = 8.8,
          .hbm_terabytes_per_second = 6.0,
          .hbm_latency_cycles = 1300,
          .power_stretch = 1.9,
          .workgroup_start_cycles = 1000,
          .launch_us = 2.5};
}

double& TimingConstants::named(std::string_view name) {
  const std::pair<std::string_view, double*> constants[] = {
      {"transcendental_cycles", &transcendental_cycles},
      {"l2_terabytes_per_second", &l2_terabytes_per_second},
      {"last_level_terabytes_per_second", &last_level_terabytes_per_second},
      {"hbm_terabytes_per_second", &hbm_terabytes_per_second},
      {"hbm_latency_cycles", &hbm_latency_cycles},
      {"power_stretch", &power_stretch},
      {"workgroup_start_cycles", &workgroup_start_cycles},
      {"launch_us", &launch_us}};
  for (const auto& [known, value] : constants) {
    if (known == name) return *value;
  }
  fail(Status::not_found, "the timing model has no constant named {}", name);
}

}  // namespace attune::sim
