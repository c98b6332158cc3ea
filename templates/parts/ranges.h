// Which keys a row sees, and which blocks a split takes. Pure functions, like those of layout.h.
#pragma once

#include <algorithm>

#include "core/integer.h"

namespace attune {

template <class Int>
struct Range {
  Int begin;
  Int end;
};

// The query at `position` of its sequence sees the keys before this one. It is negative or 0 for an empty
// row.
template <class Int>
Int visible_end(bool causal, const Int& position, const Int& seqlen_q, const Int& seqlen_kv) {
  return causal ? position + 1 + (seqlen_kv - seqlen_q) : seqlen_kv;
}

// The shares differ by at most one block, and the longer ones come first. `keys` is not negative.
template <class Int>
Range<Int> split_blocks(const Int& keys, int keys_per_block, const Int& split, const Int& splits) {
  using std::min;
  const Int blocks = ceil_div(keys, keys_per_block);
  const Int share = blocks / splits;
  const Int longer = blocks - share * splits;
  return {split * share + min(split, longer), (split + 1) * share + min(split + 1, longer)};
}

template <class Int>
struct Dealt {
  Int pair;
  Int half;  // 0 for the heavy tile and 1 for the light one. More means that nothing is left.
};

// What a persistent workgroup does in a round. Causal tiles are paired from both ends of a sequence, so that
// all pairs weigh the same. A workgroup takes a pair's heavy tile in one round and its light one in the next,
// except that the last pairs are spread over any workgroups that would be idle.
template <class Int>
Dealt<Int> deal(const Int& round, const Int& workgroup, const Int& workgroups, const Int& pairs) {
  using std::min;
  const Int first = round / 2 * workgroups;
  const Int count = min(workgroups, pairs - first);
  const Int seat = workgroup + round % 2 * (2 * (workgroups - workgroup) - 1);
  const Int half = seat / count;
  return {first + seat + half * (2 * (count - seat) - 1), half};
}

}  // namespace attune
