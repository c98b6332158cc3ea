#include "tuner/measure/least_cost.h"

#include <algorithm>

#include "tuner/verify/function_reference.h"
#include "tuner/verify/made_up_functions.h"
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

// Of the pairs in reach, by a sample.
double visible_share(const Problem& problem, const Shape& shape) {
  constexpr int kSamples = 1 << 13;
  if (!problem.mask_mod) return problem.has_block_map() ? kTimedBlockShare : 1;
  const FunctionValues values = plausible_captures(problem, shape);
  FunctionReference mask(problem.mask_mod, values);
  double in_reach = 0, visible = 0;
  for (const Pair& pair : sample_pairs(shape, kSamples)) {
    if (!reach_of(problem, pair.lengths, pair.query).contains(pair.key)) continue;
    // A sample has as many pairs of a short sequence as of a long one.
    const double weight = 1.0 * pair.lengths.q * pair.lengths.kv;
    in_reach += weight;
    visible += weight * mask(pair).value;
  }
  return in_reach == 0 ? 1 : visible / in_reach;
}

double bytes_of_key(const Problem& problem) {
  if (problem.has_records()) return layout_of(problem.record).token_bytes();
  return (1.0 * problem.head_dim + (problem.v_in_k ? 0 : problem.head_dim_v)) *
         element_bytes(problem.kv_dtype());
}

// If queries see `share` of their keys on average, some query sees that many.
Cost cost_of(const Problem& problem, const Shape& shape, double share) {
  if (shape.is_mixed()) {
    Cost sum;
    for (const auto [q, kv] : shape.mix) {
      const Cost one = cost_of(problem, {1, shape.heads_q, shape.heads_kv, q, kv}, share);
      sum = {sum.flops + one.flops, sum.bytes + one.bytes};
    }
    return sum;
  }
  const Lengths length{shape.seqlen_q, shape.seqlen_kv};
  const double head_dim = problem.head_dim, head_dim_v = problem.head_dim_v;
  const double rows = 1.0 * shape.batch * shape.heads_q;
  const double row_bytes =
      head_dim * element_bytes(problem.dtype) + head_dim_v * element_bytes(problem.output_dtype());
  const double pairs = share * rows * pairs_in_reach(problem, length);
  const double query_bytes = rows * shape.seqlen_q * row_bytes;
  const double bytes_per_key = bytes_of_key(problem) * shape.heads_kv * shape.batch;
  const double bytes = query_bytes + share * bytes_per_key * keys_in_any_reach(problem, length);
  if (!problem.backward()) return {2 * pairs * (head_dim + head_dim_v), bytes};
  // S, dQ and dK have Q's channels; dP and dV have V's.
  return {2 * pairs * (3 * head_dim + 2 * head_dim_v), bytes + query_bytes + bytes_per_key * shape.seqlen_kv};
}

}  // namespace

Cost least_cost(const Problem& problem, const Shape& shape) {
  return cost_of(problem, shape, visible_share(problem, shape));
}

Cost unmasked_cost(const Problem& problem, const Shape& shape) { return cost_of(problem, shape, 1); }

}  // namespace attune
