#include "templates/schedule/scheduler.h"

#include <catch2/catch.hpp>

#include <set>

namespace attune {
namespace {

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
