// Which keys a row sees, and which blocks a split takes. Pure functions, like those of tile/layout.h.
#pragma once

#include <algorithm>

#include "core/integer.h"
#include "core/problem.h"

namespace attune::inline kernel_parts {

template <class Int>
struct Range {
  Int begin;
  Int end;
};

// Whether some keys before a query's own may be hidden from it.
inline bool has_left_bound(const Problem& problem) {
  return problem.window_left != kUnbounded || problem.chunk > 0;
}

// The keys that the query at `place` sees. It also sees the sink tokens before the range's end. Neither bound
// ever falls from one query to the next. For an empty row the end is not past the beginning, and may be
// negative.
template <class Int>
Range<Int> visible_keys(const Problem& problem, const Int& place, const Int& seqlen_kv) {
  using std::max, std::min;
  Range<Int> keys{seqlen_kv * 0, seqlen_kv};
  if (problem.window_left != kUnbounded) keys.begin = max(place - problem.window_left, 0);
  if (problem.causal) keys.end = min(keys.end, place + 1);
  if (problem.window_right != kUnbounded) keys.end = min(keys.end, place + (1 + problem.window_right));
  if (problem.chunk > 0) {
    const Int chunk_end = max(place + problem.chunk, 0) / problem.chunk * problem.chunk;
    keys = {max(keys.begin, chunk_end - problem.chunk), min(keys.end, chunk_end)};
  }
  return keys;
}

// The places, among `places`, of the queries that may see any of `keys`, of which there is at least one.
template <class Int>
Range<Int> places_that_see(const Problem& problem, const Range<Int>& keys, const Range<Int>& places) {
  using std::max, std::min;
  Range<Int> found = places;
  if (problem.causal) found.begin = max(found.begin, keys.begin);
  if (problem.window_right != kUnbounded) found.begin = max(found.begin, keys.begin - problem.window_right);
  if (problem.window_left != kUnbounded) found.end = min(found.end, keys.end + problem.window_left);
  if (problem.chunk > 0) {
    found = {max(found.begin, keys.begin / problem.chunk * problem.chunk),
             min(found.end, round_up(keys.end, problem.chunk))};
  }
  // A sink token is seen to the end.
  if (problem.sink_tokens > 0)
    found.end = found.end + (places.end - found.end) * min(max(problem.sink_tokens - keys.begin, 0), 1);
  return found;
}

// The shares differ by at most one, and the longer ones come first. `whole` does not end before it begins.
template <class Int>
Range<Int> share_of(const Range<Int>& whole, const Int& split, const Int& splits) {
  using std::min;
  const Int count = whole.end - whole.begin;
  const Int share = count / splits;
  const Int longer = count - share * splits;
  return {whole.begin + split * share + min(split, longer),
          whole.begin + (split + 1) * share + min(split + 1, longer)};
}

}  // namespace attune::inline kernel_parts
