#include "templates/attention/coordinates.h"

#include <catch2/catch.hpp>

#include <set>
#include <vector>

#include "templates/tile/plan.h"

namespace attune {
namespace {

TEST_CASE("coordinates name the query and key of each score, whichever of them the rows are") {
  const Arch arch = GENERATE(Arch::kGfx942, Arch::kGfx950, Arch::kSm90a);
  const MatrixLayout layout = sum_layout(arch, GENERATE(16, 32));
  const bool keys_are_rows = GENERATE(false, true);
  constexpr int kRows = 32, kColumns = 64;
  const Coordinates where{layout, keys_are_rows ? kColumns : kRows, keys_are_rows ? kRows : kColumns,
                          keys_are_rows};

  using Pair = std::pair<int, int>;  // A query and a key.
  std::set<Pair> all;
  int wrong = 0;
  for (int lane = 0; lane < wave_size(arch); ++lane) {
    std::vector<std::vector<Pair>> tile(kRows / layout.rows_at_once);
    for (int lane_row = 0; lane_row < std::ssize(tile); ++lane_row) {
      for (int element = 0; element < kColumns / layout.lanes_per_row; ++element) {
        const int row = layout.row(lane, lane_row),
                  column = layout.first_column(lane) + layout.column_offset(element);
        tile[lane_row].push_back(keys_are_rows ? Pair(column, row) : Pair(row, column));
      }
    }
    for (int query = 0; query < where.lane_queries(); ++query) {
      for (int key = 0; key < where.lane_keys(); ++key) {
        const Pair named(where.query(lane, query), where.first_key(lane) + where.key_offset(key));
        all.insert(named);
        wrong += where.at(tile, query, key) != named;
        // Mask picks a key's bit out of a word by these two terms.
        wrong += where.first_key(lane) >= 32 || (where.first_key(lane) & where.key_offset(key)) != 0;
      }
    }
  }
  CHECK(wrong == 0);
  CHECK(all.size() == kRows * kColumns);
}

}  // namespace
}  // namespace attune
