#include "tuner/measure/least_cost.h"

#include <algorithm>

#include "tuner/verify/reach.h"

namespace attune {
namespace {

// A window's side that no sequence reaches.
constexpr int64_t kFar = int64_t{2} * kMaxSeqlen;

// The sum of clamp(x, 0, most) for x in [begin, end).
int64_t sum_of_clamped(int64_t begin, int64_t end, int64_t most) {
  const auto below = [&](int64_t limit) {
    const int64_t rising = std::clamp<int64_t>(limit, 0, most);
    return rising * (rising - 1) / 2 + std::max<int64_t>(limit - most, 0) * most;
  };
  return below(end) - below(begin);
}

// The pairs of a query and one of the first `keys` keys that lie before an edge of the query's reach. The
// edge is `offset` past the query's place, but stays within the query's chunk.
int64_t pairs_before_edge(const Problem& problem, Lengths length, int64_t offset, int64_t keys) {
  const int64_t begin = place_of(problem, length, 0), end = begin + length.q;
  const int64_t chunk = problem.chunk;
  if (chunk == 0) return sum_of_clamped(begin + offset, end + offset, keys);
  // Those of the places [0, places). A negative place's chunk lies before every key.
  const auto up_to = [&](int64_t places) {
    const int64_t whole = std::min(places, keys) / chunk, start = whole * chunk;
    const int64_t in_whole_chunks =
        start * (start - chunk) / 2 + whole * sum_of_clamped(offset, offset + chunk, chunk);
    const int64_t rest = std::min(places - start, chunk);
    const int64_t in_next_chunk =
        rest * start + sum_of_clamped(offset, offset + rest, std::min(keys - start, chunk));
    return in_whole_chunks + in_next_chunk + (places - start - rest) * keys;
  };
  return up_to(end) - up_to(std::max<int64_t>(begin, 0));
}

// The sum of reach_of's sizes over the queries, in closed form, since there may be 2^30 of them.
int64_t pairs_in_reach(const Problem& problem, Lengths length) {
  const int64_t left = problem.window_left == kUnbounded ? kFar : problem.window_left;
  const int64_t right = problem.causal ? 0 : problem.window_right == kUnbounded ? kFar : problem.window_right;
  return pairs_before_edge(problem, length, right + 1, length.kv) -
         pairs_before_edge(problem, length, -left, length.kv) +
         pairs_before_edge(problem, length, -left, std::min(problem.sink_tokens, length.kv));
}

// The windows of neighbouring queries leave no gap between them.
int keys_in_any_reach(const Problem& problem, Lengths length) {
  if (length.q == 0) return 0;
  const Reach first = reach_of(problem, length, 0), last = reach_of(problem, length, length.q - 1);
  return first.sinks.size() + last.window.end - first.window.begin;
}

}  // namespace

Cost least_cost(const Problem& problem, const Shape& shape) {
  if (shape.is_mixed()) {
    Cost sum;
    for (const auto [q, kv] : shape.mix) {
      const Cost one = least_cost(problem, {1, shape.heads_q, shape.heads_kv, q, kv});
      sum = {sum.flops + one.flops, sum.bytes + one.bytes};
    }
    return sum;
  }
  const Lengths length{shape.seqlen_q, shape.seqlen_kv};
  const double head_dim = problem.head_dim, head_dim_v = problem.head_dim_v;
  const double rows = 1.0 * shape.batch * shape.heads_q;
  const double row_bytes =
      head_dim * element_bytes(problem.dtype) + head_dim_v * element_bytes(problem.output_dtype());
  const double key_bytes = (head_dim + (problem.v_in_k ? 0 : head_dim_v)) * element_bytes(problem.kv_dtype());
  const double pairs = rows * pairs_in_reach(problem, length);
  const double query_bytes = rows * shape.seqlen_q * row_bytes;
  const double bytes_per_key = key_bytes * shape.heads_kv * shape.batch;
  const double bytes = query_bytes + bytes_per_key * keys_in_any_reach(problem, length);
  if (!problem.backward()) return {2 * pairs * (head_dim + head_dim_v), bytes};
  // S, dQ and dK have Q's channels; dP and dV have V's.
  return {2 * pairs * (3 * head_dim + 2 * head_dim_v), bytes + query_bytes + bytes_per_key * shape.seqlen_kv};
}

}  // namespace attune
