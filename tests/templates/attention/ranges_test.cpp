#include "templates/attention/ranges.h"

#include <catch2/catch.hpp>

#include "core/contract.h"

namespace attune {
namespace {

TEST_CASE("a row's range of keys is those that every mask lets it see") {
  for (const char* masks : {"causal=0", "causal=1", "causal=1,window_left=3", "window_left=0,window_right=2",
                            "chunk=4", "causal=1,chunk=5,window_left=2"}) {
    const Problem problem = parse_problem(masks);
    for (int place = -7; place < 15; ++place) {
      const Range<int> range = visible_keys(problem, place, 11);
      for (int key = 0; key < 13; ++key) {
        const bool seen =
            key < 11 && (!problem.causal || key <= place) &&
            (problem.window_left < 0 || key >= place - problem.window_left) &&
            (problem.window_right < 0 || key <= place + problem.window_right) &&
            (problem.chunk == 0 || (place >= 0 && key / problem.chunk == place / problem.chunk));
        INFO(masks << ", place " << place << ", key " << key);
        CHECK(seen == (key >= range.begin && key < range.end));
      }
    }
  }
}

TEST_CASE("a key's range of places is those whose rows see it, and a tile's is their hull") {
  for (const char* masks :
       {"causal=0", "causal=1", "causal=1,window_left=3,sink_tokens=2", "window_left=0,window_right=2",
        "chunk=4,sink_tokens=5", "causal=1,chunk=5,window_left=2"}) {
    const Problem problem = parse_problem(masks);
    for (int place = -7; place < 15; ++place) {
      const Range<int> keys = visible_keys(problem, place, 11);
      for (int key = 0; key < 11; ++key) {
        INFO(masks << ", place " << place << ", key " << key);
        const bool seen = key < keys.end && (key >= keys.begin || key < problem.sink_tokens);
        const Range<int> own = places_that_see<int>(problem, {key, key + 1}, {-7, 15});
        const Range<int> tile = places_that_see<int>(problem, {key / 3 * 3, key / 3 * 3 + 3}, {-7, 15});
        CHECK(seen == (place >= own.begin && place < own.end));
        CHECK((!seen || (place >= tile.begin && place < tile.end)));
      }
    }
  }
}

TEST_CASE("segments are short in the first group, and never cross a group's edge") {
  CHECK(segment_of(511) == 0);
  CHECK(segment_of(8191) == 15);
  CHECK(segment_of(9215) == 16);
  for (int segment = 1; segment < 100; ++segment) {
    const int first = first_key_of_segment(segment);
    CHECK(segment_of(first - 1) == segment - 1);
    CHECK(segment_of(first) == segment);
    CHECK(first / kGroupKeys == (first_key_of_segment(segment + 1) - 1) / kGroupKeys);
  }
}

TEST_CASE("splits take every block once, in shares that differ by at most one") {
  for (int keys : {0, 1, 63, 64, 65, 1000, 1 << 30}) {
    for (int splits : {1, 2, 7, 1024}) {
      const int blocks = ceil_div(keys, 64);
      int next = 3, unfair = 0;
      for (int split = 0; split < splits; ++split) {
        const Range<int> range = share_of({3, 3 + blocks}, split, splits);
        const int extra = range.end - range.begin - blocks / splits;
        unfair += range.begin != next || extra < 0 || extra > 1;
        next = range.end;
      }
      CHECK(unfair == 0);
      CHECK(next == 3 + blocks);
    }
  }
}

}  // namespace
}  // namespace attune
