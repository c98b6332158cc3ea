#include "tuner/measure/least_cost.h"

#include <algorithm>

#include "tuner/verify/reach.h"

namespace attune {

Cost least_cost(const Problem& problem, const Shape& shape) {
  int64_t pairs = 0;
  int keys = 0;
  int counted_end = 0;
  for (int position = 0; position < shape.seqlen_q; ++position) {
    const Reach reach = reach_of(problem, {shape.seqlen_q, shape.seqlen_kv}, position);
    pairs += reach.size();
    for (const KeyRange& range : {reach.sinks, reach.window}) {
      keys += std::max(range.end - std::max(range.begin, counted_end), 0);
      counted_end = std::max(counted_end, range.end);
    }
  }
  const double rows = 1.0 * shape.batch * shape.heads_q;
  const double row_bytes = problem.head_dim * element_bytes(problem.dtype) +
                           problem.head_dim_v * element_bytes(problem.output_dtype());
  const double key_bytes =
      (problem.head_dim + (problem.v_in_k ? 0 : problem.head_dim_v)) * element_bytes(problem.kv_dtype());
  return {2 * rows * pairs * (problem.head_dim + problem.head_dim_v),
          rows * shape.seqlen_q * row_bytes + key_bytes * keys * shape.heads_kv * shape.batch};
}

}  // namespace attune
