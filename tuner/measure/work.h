#pragma once

#include <algorithm>

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

// The least that any kernel must do for a batch whose sequences all have the Shape's lengths.
struct Work {
  double flops = 0;
  double bytes = 0;  // Q, K, V and O, each moved once.
};

inline Work work_of(const Problem& problem, const Shape& shape) {
  const double queries = shape.seqlen_q;
  const double keys = shape.seqlen_kv;
  const double diagonal = std::min(queries, keys);
  const double pairs = problem.causal ? diagonal * (keys - (diagonal - 1) / 2) : queries * keys;
  const double channels = problem.head_dim + problem.head_dim_v;
  return {2 * pairs * channels * shape.heads_q * shape.batch,
          (queries * shape.heads_q + keys * shape.heads_kv) * channels * element_bytes(problem.dtype) *
              shape.batch};
}

}  // namespace attune
