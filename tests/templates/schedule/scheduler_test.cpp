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

TEST_CASE("bands take each pair once, and finish four heads before they begin the next") {
  constexpr int kSequences = 2;
  for (int tile_pairs : {1, 3, 8}) {
    for (int per_tile = 1; per_tile < 14; ++per_tile) {
      const int per_sequence = tile_pairs * per_tile;
      std::set<int> taken;
      std::vector<std::pair<int, int>> bands;
      for (int number = 0; number < kSequences * per_sequence; ++number) {
        const int pair = in_bands(number, tile_pairs, per_tile);
        taken.insert(pair);
        bands.emplace_back(pair / per_sequence, pair % per_tile / 4);
      }
      CHECK(std::ssize(taken) == kSequences * per_sequence);
      CHECK(*taken.rbegin() == kSequences * per_sequence - 1);
      CHECK(std::ranges::is_sorted(bands));
    }
  }
}

}  // namespace
}  // namespace attune
