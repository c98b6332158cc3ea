// One piece of work for a device, and the timing of it. Kernels and tasks go by their places in the Job.
#pragma once

#include <string>
#include <vector>

#include "tuner/search/job.h"
#include "tuner/search/trials.h"

namespace attune {

struct Order {
  enum class Kind {
    kCheck,   // The one candidate's kernel, on the small cases.
    kScreen,  // These two begin with the task's baseline.
    kRace,
    kVerify,  // The one candidate, at full size.
  };

  Kind kind = Kind::kCheck;
  int task = 0;
  std::vector<Candidate> candidates;
  std::vector<double> known_us;  // For each of them, an estimate that need not be made again, or 0.
  double seconds = 0;            // That it may take. The least is done even with none.
  double best_over_baseline = 1;
  size_t kept = 1;  // See `race`.
};

std::string to_string(const Order& order);
Order parse_order(const std::string& text);

// A row that names the kernel, or the candidate on the task's Shape.
Measurement row_for(const Run& run, const Kernel& kernel);
Measurement row_for(const Job& job, const Run& run, int task, const Candidate& candidate);
Measurement uncompiled_row(const Run& run, const Kernel& described, const std::string& failure);

// Screens or races. There is a timed row for each of the candidates, or for the first of them.
std::vector<Measurement> time_order(const Job& job, const Order& order, const Run& run,
                                    const Sampler& sampler);

}  // namespace attune
