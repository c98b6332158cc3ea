#pragma once

#include <string>
#include <vector>

#include "core/digest.h"
#include "core/measurement.h"
#include "tests/core/sample_pack.h"

namespace attune {

inline Run sample_run(const std::string& id, Source source = Source::kMeasured) {
  return {id, "gfx942", 304, "a test device", "a test driver", "a test compiler", source};
}

// The candidate called "default" is the baseline.
inline Measurement sample_row(const Run& run, const std::string& schedule, double time_us,
                              Status status = Status::kTimed) {
  return {.run = run,
          .problem = to_string(kSampleProblem),
          .shape = to_string(kSampleShape),
          .schedule = schedule,
          .code_digest = code_digest(sample_kernel(schedule, 16)),
          .splits = 4,
          .status = status,
          .baseline = schedule == "default",
          .samples = 9,
          .median_us = time_us};
}

// A run in which `schedule` beat the default.
inline std::vector<Measurement> sample_win(const Run& run, const std::string& schedule, double time_us,
                                           double default_us) {
  return {sample_row(run, "default", default_us), sample_row(run, schedule, time_us, Status::kVerified)};
}

}  // namespace attune
