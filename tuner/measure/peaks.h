// The roofline: what a device could do at its nominal rates.
#pragma once

#include <optional>

#include "core/measurement.h"

namespace attune {

// Nominal dense 16-bit and memory rates.
struct Peak {
  double teraflops;
  double terabytes_per_second;
};

// Nothing for a model that is not known, or a partition of one.
std::optional<Peak> peak_of(const Run& run);

// The least time for a timed row's least_cost, over its time. fp8 products count at twice the rate.
std::optional<double> share_of_roofline(const Measurement& row);

}  // namespace attune
