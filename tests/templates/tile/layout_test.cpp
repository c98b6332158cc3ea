#include <catch2/catch.hpp>

#include <map>
#include <set>

#include "templates/attention/spec.h"
#include "templates/tile/plan.h"

namespace attune {
namespace {

std::vector<Variant> all_candidates(int page_size) {
  std::vector<Variant> variants;
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    for (int head_dim : {64, 128, 256}) {
      const Problem problem{
          .head_dim = head_dim, .head_dim_v = head_dim, .kv = KvStorage::kPaged, .page_size = page_size};
      for (Template kind : {Template::kPrefill, Template::kDecode}) {
        for (const Schedule& schedule : candidate_schedules(arch, problem, kind))
          variants.push_back({arch, problem, schedule});
      }
    }
  }
  return variants;
}

Plan plan_of(const Variant& variant) { return make_plan(target_spec(variant)); }

std::string name(const Variant& variant) {
  return to_string(variant.arch) + " " + to_string(variant.problem) + " " + to_string(variant.schedule);
}

// The passes that one phase of a read needs: the most different addresses that fall in one bank.
int passes(const std::vector<int>& offsets, int access_bytes, int bank_bytes) {
  std::map<int, std::set<int>> by_bank;
  for (int offset : offsets) by_bank[offset % bank_bytes / access_bytes].insert(offset);
  size_t most = 0;
  for (const auto& [bank, addresses] : by_bank) most = std::max(most, addresses.size());
  return most;
}

TEST_CASE("the layouts put a result's elements where the instruction sets do") {
  const auto place = [](const MatrixLayout& layout, int lane, int lane_row, int element) {
    return std::pair(layout.row(lane, lane_row), layout.first_column(lane) + layout.column_offset(element));
  };
  for (int row = 0; row < 32; ++row) {
    for (int column = 0; column < 32; ++column) {
      // AMD's result is transposed, so its own rows are our columns.
      CHECK(place(sum_layout(Arch::kGfx942, 32), row + 32 * (column / 4 % 2), 0,
                  4 * (column / 8) + column % 4) == std::pair(row, column));
      if (row >= 16 || column >= 16) continue;
      CHECK(place(sum_layout(Arch::kGfx950, 16), row + 16 * (column / 4), 0, column % 4) ==
            std::pair(row, column));
      CHECK(place(sum_layout(Arch::kSm90a, 16), row % 8 * 4 + column % 8 / 2, row / 8,
                  column / 8 * 2 + column % 2) == std::pair(row, column));
    }
  }
}

TEST_CASE("a shared tile gives each chunk a place of its own, and stepping agrees with addressing") {
  for (const Variant& variant : all_candidates(16)) {
    INFO(name(variant));
    const Plan plan = plan_of(variant);
    for (const SharedLayout& tile : plan.blocks) {
      std::set<int> offsets;
      int disagreements = 0;
      for (int row = 0; row < tile.rows; ++row) {
        for (int byte = 0; byte < tile.row_bytes; byte += kChunkBytes) {
          offsets.insert(tile.offset(row, byte));
          const int stepped = tile.advance(tile.offset(row & 5, byte & 32), row & ~5, byte & ~32);
          disagreements += stepped != tile.offset(row, byte);
        }
      }
      CHECK(disagreements == 0);
      CHECK(std::ssize(offsets) == tile.bytes() / kChunkBytes);
      CHECK(*offsets.rbegin() == tile.bytes() - kChunkBytes);
    }
  }
}

TEST_CASE("Hopper's tiles have the 128-byte swizzle that wgmma expects") {
  const SharedLayout tile = plan_of({Arch::kSm90a, {}, {.keys_per_block = 64}}).blocks[kStreamK];
  for (int row = 0; row < 64; ++row) {
    const int linear = row * 128 + 48;
    CHECK(tile.offset(row, 48) == (linear ^ (linear >> 7 & 7) << 4));
    CHECK(tile.offset(row, 128 + 48) == tile.offset(row, 48) + 64 * 128);
  }
}

// For a transposed operand, left or right, wgmma takes 64 elements of the outer side as a row of 128 bytes.
// It steps by one stride for each 8 of the depth, and by another for each 64 of the outer side.
TEST_CASE("wgmma finds each element of a transposed slab from the slab's first address") {
  const SharedLayout tile = plan_of({Arch::kSm90a, {}, {.keys_per_block = 64}}).blocks[kStreamV];
  int misplaced = 0;
  for (int first_row = 0; first_row < 64; first_row += 16) {
    for (int first_column : {0, 64}) {
      const int start = tile.offset(0, first_column * 2) + tile.offset(first_row, 0);
      for (int depth = 0; depth < 16; ++depth) {
        for (int outer = 0; first_column + outer < 128; ++outer) {
          const int linear = start + depth / 8 * 8 * tile.panel_bytes + depth % 8 * 128 +
                             outer / 64 * tile.panel_stride_bytes() + outer % 64 * 2;
          misplaced +=
              (linear ^ (linear >> 7 & 7) << 4) != tile.offset(first_row + depth, (first_column + outer) * 2);
        }
      }
    }
  }
  CHECK(misplaced == 0);
}

TEST_CASE("AMD's reads of K have no bank conflicts") {
  // The lanes that a 16-byte read serves together. The upper half of the wave does the same.
  using Phases = std::vector<std::vector<int>>;
  const Phases gfx942 = {{0, 1, 2, 3, 20, 21, 22, 23},
                         {4, 5, 6, 7, 16, 17, 18, 19},
                         {8, 9, 10, 11, 28, 29, 30, 31},
                         {12, 13, 14, 15, 24, 25, 26, 27}};
  const Phases gfx950 = {{0, 1, 2, 3, 12, 13, 14, 15, 20, 21, 22, 23, 24, 25, 26, 27},
                         {4, 5, 6, 7, 8, 9, 10, 11, 16, 17, 18, 19, 28, 29, 30, 31}};
  for (const Variant& variant : all_candidates(16)) {
    if (!is_amd(variant.arch)) continue;
    INFO(name(variant));
    const MatrixLayout layout = sum_layout(variant.arch, variant.schedule.matrix_rows);
    const SharedLayout tile = plan_of(variant).blocks[kStreamK];
    for (const std::vector<int>& phase : variant.arch == Arch::kGfx942 ? gfx942 : gfx950) {
      std::vector<int> offsets(phase.size());
      std::ranges::transform(phase, offsets.begin(), [&](int lane) {
        return tile.offset(layout.row(lane, 0), layout.lane_in_row(lane) * kChunkBytes);
      });
      CHECK(passes(offsets, kChunkBytes, tile.bank_bytes) == 1);
    }
  }
}

TEST_CASE("gfx942's transposed V has a lane's keys side by side") {
  for (int size : {16, 32}) {
    const MatrixLayout layout = sum_layout(Arch::kGfx942, size);
    for (int lane = 0; lane < 64; lane += size) {
      for (int element = 0; element < 16; ++element) {
        const int key = layout.first_column(lane) + layout.column_offset(element);
        CHECK(layout.paired(key) ==
              (element / 8 * layout.lanes_per_row + layout.lane_in_row(lane)) * 8 + element % 8);
      }
    }
  }
}

TEST_CASE("a wave copies each of its chunks once, and no span crosses a page") {
  for (int page_size : {1, 2, 4, 16, 24, 544, 2048, kAnyPageSize}) {
    for (const Variant& variant : all_candidates(page_size)) {
      INFO(name(variant));
      const CopyPlan copy = plan_of(variant).copy;
      std::set<std::pair<int, int>> chunks;
      for (int lane = 0; lane < copy.lanes; ++lane) {
        for (int index = 0; index < copy.rows_per_lane(); ++index) {
          chunks.emplace(copy.first_row(lane) + copy.row_offset(index), copy.first_column(lane));
        }
      }
      CHECK(std::ssize(chunks) == copy.rows * copy.lanes_per_row);
      CHECK(*chunks.rbegin() == std::pair(copy.rows - 1, copy.columns_at_once() - kChunkElements));
      CHECK((copy.gathered || (page_size != kAnyPageSize && page_size % copy.span == 0)));
      if (is_amd(variant.arch) && page_size >= 16 && page_size % 16 == 0) CHECK_FALSE(copy.gathered);
    }
  }
}

}  // namespace
}  // namespace attune
