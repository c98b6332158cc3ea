#include "templates/parts/ranges.h"

#include <catch2/catch.hpp>

#include <set>

namespace attune {
namespace {

TEST_CASE("a causal row sees the keys up to its own, counted from the end") {
  CHECK(visible_end(true, 0, 4, 4) == 1);
  CHECK(visible_end(true, 0, 2, 10) == 9);
  CHECK(visible_end(true, 1, 4, 2) == 0);
  CHECK(visible_end(false, 1, 4, 2) == 2);
}

TEST_CASE("splits take every block once, in shares that differ by at most one") {
  for (int keys : {0, 1, 63, 64, 65, 1000, 1 << 30}) {
    for (int splits : {1, 2, 7, 1024}) {
      const int blocks = ceil_div(keys, 64);
      int next = 0, unfair = 0;
      for (int split = 0; split < splits; ++split) {
        const Range<int> range = split_blocks(keys, 64, split, splits);
        const int extra = range.end - range.begin - blocks / splits;
        unfair += range.begin != next || extra < 0 || extra > 1;
        next = range.end;
      }
      CHECK(unfair == 0);
      CHECK(next == blocks);
    }
  }
}

TEST_CASE("persistent workgroups are dealt each tile once, and whole pairs while those last") {
  for (int workgroups : {1, 2, 7}) {
    for (int pairs = 1; pairs < 24; ++pairs) {
      std::multiset<std::pair<int, int>> tiles, expected;
      for (int pair = 0; pair < pairs; ++pair) expected.insert({{pair, 0}, {pair, 1}});
      for (int round = 0; round < 2 * ceil_div(pairs, workgroups); ++round) {
        for (int workgroup = 0; workgroup < workgroups; ++workgroup) {
          const Dealt<int> dealt = deal(round, workgroup, workgroups, pairs);
          if (dealt.half < 2) tiles.emplace(dealt.pair, dealt.half);
          if (round / 2 < pairs / workgroups) CHECK(dealt.pair == round / 2 * workgroups + workgroup);
        }
      }
      CHECK(tiles == expected);
    }
  }
}

}  // namespace
}  // namespace attune
