// The keys that a query's place lets it see, as ranges. Key masks and tree masks may hide more.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problem.h"
#include "core/shape.h"

namespace attune {

struct KeyRange {
  int begin = 0;
  int end = 0;  // Not below `begin`.

  int size() const { return end - begin; }
  bool contains(int key) const { return key >= begin && key < end; }
};

struct Reach {
  KeyRange sinks;  // The sink tokens that lie before `window`.
  KeyRange window;

  int size() const { return sinks.size() + window.size(); }
  bool contains(int key) const { return sinks.contains(key) || window.contains(key); }
};

inline int place_of(const Problem& problem, Lengths length, int position) {
  return problem.corner == Corner::kTopLeft ? position : position + length.kv - length.q;
}

// `first_kept` is the first key that the key mask keeps. No end of a range falls as `position` rises.
inline Reach reach_of(const Problem& problem, Lengths length, int position, int first_kept = 0) {
  const int64_t place = place_of(problem, length, position);
  int64_t begin = problem.window_left == kUnbounded ? 0 : place - problem.window_left;
  int64_t end = problem.window_right == kUnbounded ? length.kv : place + problem.window_right + 1;
  if (problem.causal) end = place + 1;
  if (problem.chunk > 0) {
    const int64_t into_chunk = ((place - first_kept) % problem.chunk + problem.chunk) % problem.chunk;
    begin = std::max(begin, place - into_chunk);
    end = std::min(end, place - into_chunk + problem.chunk);
  }
  const int last = std::clamp<int64_t>(end, 0, length.kv);
  const int first = std::clamp<int64_t>(begin, 0, last);
  return {{std::min(first_kept, first), std::min(first_kept + problem.sink_tokens, first)}, {first, last}};
}

}  // namespace attune
