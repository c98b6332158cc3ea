#include "core/work_list.h"

#include <bit>

#include "core/contract.h"
#include "core/integer.h"
#include "core/launch_geometry.h"

namespace attune {
namespace {

constexpr int kDies = 8;
// Splitting may add this many items for each workgroup that the chip holds, and this many tiles of partial
// results. Where a step would take more, its pieces are made longer.
constexpr int kSpareRounds = 3, kPartialRounds = 4;
constexpr int64_t kMostPartialBytes = int64_t{192} << 20;
// The list's kernel sums this over its threads in 31 bits.
constexpr int64_t kMostTiles = (INT32_MAX / kListThreads) - 1;
constexpr int kCombineWorkgroupsPerUnit = 4;

int64_t partial_bytes(int head_dim_v) { return (head_dim_v + 2) * int64_t{sizeof(float)}; }

}  // namespace

bool is_valid_splits(int splits) { return splits != 0 && splits >= kUnsplitList && splits <= kMaxSplits; }

std::string describe_splits(int splits) {
  if (splits == kUnsplitList) return "a work list of whole tiles";
  if (is_listed(splits)) return "a work list with pieces of " + std::to_string(-splits) + " keys";
  return std::to_string(splits) + (splits == 1 ? " split" : " splits");
}

int granule_log2(int heads_kv) { return std::bit_width<unsigned>((kDies - 1) / heads_kv); }

ListGeometry::ListGeometry(const Kernel& kernel, const Shape& bounds, int max_tokens_q, int splits,
                           int compute_units)
    : bounds_(bounds),
      rows_per_tile_(kernel.rows_per_workgroup),
      head_dim_v_(kernel.problem.head_dim_v),
      piece_keys_(-splits),
      workers_(compute_units * kernel.workgroups_per_unit) {
  const Problem& problem = kernel.problem;
  const int64_t pieces_per_row =
      problem.invariant()
          ? segment_of(std::max(bounds.seqlen_kv - 1, 0)) + 1
          : ceil_div(problem.keys_in_reach(bounds.seqlen_kv),
                     std::max(piece_keys_ / kThinPieceRatio / kShortStepRatio, kernel.keys_per_block));
  if (splits != kUnsplitList && pieces_per_row > 1) {
    // An invariant piece leaves a partial result for each of its segments.
    const int tile_rows = problem.invariant() ? 256 : rows_per_tile_;
    const int64_t for_chip = std::min(int64_t{kPartialRounds} * workers_ * tile_rows,
                                      kMostPartialBytes / partial_bytes(head_dim_v_));
    const double for_bounds = 1.0 * max_tokens_q * bounds.group_size() * static_cast<double>(pieces_per_row);
    const int64_t for_head = for_chip / bounds.heads_kv;
    partial_room_ = static_cast<int>(std::min(for_bounds, static_cast<double>(for_head)));
    spare_pieces_ = static_cast<int>(std::min<int64_t>(
        ceil_div(kSpareRounds * workers_, bounds.heads_kv),
        std::min(most_tiles(bounds.batch, max_tokens_q), kMostTiles) * (pieces_per_row - 1)));
    // A thread of combine folds at least one partial result for every two that it might.
    fold_room_ =
        spare_pieces_ + ceil_div(2 * partial_room_ * (head_dim_v_ / kCombineChannels), kCombineThreads);
    combine_workgroups_ = std::min(fold_room_ * bounds.heads_kv, kCombineWorkgroupsPerUnit * compute_units);
  }
  // HIP counts a grid's threads in 32 bits.
  const int64_t in_grid = INT32_MAX / kernel.attention().threads / bounds.heads_kv - spare_pieces_;
  piece_room_ =
      spare_pieces_ + static_cast<int>(std::clamp<int64_t>(
                          std::min(most_tiles(bounds.batch, max_tokens_q), in_grid), 0, kMostTiles));
}

uint64_t ListGeometry::workspace_bytes() const {
  return partial_bytes(head_dim_v_) * partial_room_ * bounds_.heads_kv;
}

// Each sequence that has a token may end in a tile that holds only one row.
int64_t ListGeometry::most_tiles(int64_t batch, int64_t tokens) const {
  const int64_t sequences = std::min(batch, tokens);
  return sequences + (tokens * bounds_.group_size() - sequences) / rows_per_tile_;
}

bool ListGeometry::holds(int64_t batch, int64_t tokens) const {
  return most_tiles(batch, tokens) + spare_pieces_ <= piece_room_;
}

uint32_t ListGeometry::most_items(int64_t batch, int64_t tokens) const {
  const int64_t tiles = most_tiles(batch, tokens);
  return tiles == 0 ? 0 : (tiles + spare_pieces_) * bounds_.heads_kv;
}

void ListGeometry::bind(KernelArgs& args, uint64_t workspace) const {
  bind_heads(args, bounds_);
  args.partial_outputs = workspace;
  args.partial_stats = workspace + sizeof(float) * head_dim_v_ * partial_room_ * bounds_.heads_kv;
  args.partial_token_rows = bounds_.group_size();
  args.combine_workgroups = static_cast<int32_t>(combine_workgroups_);
  args.list = {.piece_room = piece_room_,
               .spare_pieces = spare_pieces_,
               .fold_room = fold_room_,
               .partial_room = partial_room_,
               .piece_keys = piece_keys_,
               .granule_log2 = granule_log2(bounds_.heads_kv),
               .share_of_chip = static_cast<float>(bounds_.heads_kv) / static_cast<float>(workers_)};
}

}  // namespace attune
