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
};

// The rows of published.csv.
std::vector<PublishedRow> published_rows();

}  // namespace attune::sim::harness
