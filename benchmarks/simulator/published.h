// The published times of AITER's kernels, which the timing model is fitted to and judged on.
#pragma once

#include <string>
#include <vector>

#include "benchmarks/simulator/aiter.h"

namespace attune::sim::harness {

struct PublishedRow {
  std::string chip;
  Aiter::Kernel kernel;
  AttentionShape shape;
  double time_us;
  bool is_fitted;

  // The publishers repeated each launch on the same buffers, so the caches were warm.
  double estimated_over_published(Aiter& aiter) const {
    return aiter.estimate_us(kernel, shape, ATTUNE_SIM_ESTIMATE_WARM) / time_us;
  }
};

// The rows of published.csv.
std::vector<PublishedRow> published_rows();

}  // namespace attune::sim::harness
