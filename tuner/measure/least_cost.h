#pragma once

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

// The least that any kernel must do for a batch with the Shape's lengths, whose key masks and tree masks hide
// nothing.
struct Cost {
  double flops = 0;  // Of two products, or of the backward pass's five, however many a kernel runs.
  // Q, O, and the K and V that some query sees, each moved once. The backward pass adds their gradients, of
  // which dK and dV are written for every key.
  double bytes = 0;
};

Cost least_cost(const Problem& problem, const Shape& shape);

}  // namespace attune
