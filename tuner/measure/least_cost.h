#pragma once

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

struct Cost {
  double flops = 0;  // Of two products, or of the backward pass's five, however many a kernel runs.
  // Q, O, and the K and V that some query sees, each moved once, or with lists once for each list. The
  // backward pass adds their gradients, of which dK and dV are written for every key.
  double bytes = 0;
};

// The least that any kernel must do for a batch with the Shape's lengths, whose key masks and tree masks hide
// nothing. A mask function or a block map hides what it does with the values that the tuner times it on.
Cost least_cost(const Problem& problem, const Shape& shape);
// The same if those two hide nothing either.
Cost unmasked_cost(const Problem& problem, const Shape& shape);

}  // namespace attune
