#pragma once

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

// The least that any kernel must do for a batch with the Shape's lengths, whose key masks and tree masks hide
// nothing.
struct Cost {
  double flops = 0;
  double bytes = 0;  // Q, O, and the K and V that some query sees, each moved once.
};

Cost least_cost(const Problem& problem, const Shape& shape);

}  // namespace attune
