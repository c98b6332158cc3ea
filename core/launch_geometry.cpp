#include "core/launch_geometry.h"

#include <algorithm>
#include <bit>
#include <string>

#include "core/backward_geometry.h"
#include "core/contract.h"
#include "core/error.h"
#include "core/integer.h"
#include "core/work_list.h"

namespace attune {
namespace {

// HIP counts the threads along one grid dimension in 32 bits; kernels index them with signed integers.
uint32_t checked_workgroups(int64_t workgroups, int threads) {
  if (workgroups * threads > INT32_MAX) {
    throw InputError("the launch needs " + std::to_string(workgroups) + " workgroups along one dimension, " +
                     "and the limit is " + std::to_string(INT32_MAX / threads) +
                     "; use fewer query tokens or splits");
  }
  return workgroups;
}

int row_tiles(const Kernel& kernel, const Shape& shape) {
  return ceil_div(shape.seqlen_q * shape.group_size(), kernel.rows_per_workgroup);
}

}  // namespace

LaunchGeometry::LaunchGeometry(const Kernel& kernel, const Shape& bounds, int max_tokens_q, int splits)
    : bounds_(bounds),
      max_tokens_q_(max_tokens_q),
      splits_(splits),
      rows_per_workgroup_(kernel.rows_per_workgroup),
      heads_together_(kernel.heads_together) {
  validate(bounds);
  if (bounds.batch > kMaxGridBatch)
    throw InputError("a batch of over " + std::to_string(kMaxGridBatch) + " sequences needs a work list");
  if (max_tokens_q < 0) throw InputError("the number of query tokens is negative");
  if (splits < 1 || splits > kMaxSplits) {
    throw InputError("splits must be from 1 to " + std::to_string(kMaxSplits) + ", not " +
                     std::to_string(splits));
  }
  // Where splits are balanced, any slot may go to the sequence with the most query tokens.
  const int64_t tokens = kernel.balances_splits ? int64_t{bounds.batch} * bounds.seqlen_q : max_tokens_q;
  const int64_t rows = tokens * bounds.heads_q;
  const int64_t partial_bytes = (kernel.problem.head_dim_v + 2) * sizeof(float);
  partials_per_row_ = splits;
  int slices = ceil_div(splits, kSplitsPerCombineSlice);
  if (kernel.problem.invariant()) {
    const int last_key = std::max(bounds.seqlen_kv - 1, 0);
    const int segments = segment_of(last_key) + 1, groups = last_key / kGroupKeys + 1;
    splits_own_groups_ = rows > kMaxSegmentWorkspaceBytes / partial_bytes / segments;
    partials_per_row_ = splits_own_groups_ ? groups : segments;
    const bool fits = rows <= kMaxInvariantWorkspaceBytes / partial_bytes / partials_per_row_;
    if (partials_per_row_ == 1 || !fits) splits_ = 1;
    // A few rows' results would all pass through one unit's cache. Slices that stay idle spread them out.
    constexpr int64_t kWantedThreads = 64 * kCombineThreads, kMostIdleSlices = 16;
    const int64_t threads = std::max<int64_t>(rows * kernel.problem.head_dim_v / kCombineChannels, 1);
    slices = static_cast<int>(std::max<int64_t>(splits_own_groups_ ? 1 : groups,
                                                std::min(kWantedThreads / threads, kMostIdleSlices)));
  }
  row_tiles_ = row_tiles(kernel, bounds);
  attention_grid_ = {
      checked_workgroups(int64_t{row_tiles_} * splits_ * bounds.heads_kv, kernel.attention().threads),
      static_cast<uint32_t>(bounds.batch)};
  // A kernel that is persistent, or renumbers the grid, counts through all of it and beyond in 32 bits.
  if ((kernel.resident_workgroups > 0 || heads_together_ > 0) &&
      int64_t{attention_grid_.x} * attention_grid_.y > INT32_MAX / 2) {
    throw InputError("the launch has over 2^30 tiles; use a smaller batch or fewer query tokens");
  }
  if (splits_ == 1 || attention_grid_.empty()) return;

  combine_slices_log2_ = std::countr_zero(std::bit_ceil<unsigned>(std::min(slices, kMaxCombineSlices)));
  combine_threads_per_row_ = kernel.problem.head_dim_v / kCombineChannels << combine_slices_log2_;
  const int64_t combine_threads = int64_t{bounds.seqlen_q} * bounds.heads_q * combine_threads_per_row_;
  combine_grid_ = {checked_workgroups(ceil_div(combine_threads, kCombineThreads), kCombineThreads),
                   attention_grid_.y};
  if (rows > UINT32_MAX / partials_per_row_)
    throw InputError("the launch has over 2^32 partial results; use fewer query tokens or splits");
  stats_offset_bytes_ = rows * partials_per_row_ * kernel.problem.head_dim_v * sizeof(float);
  workspace_bytes_ = rows * partials_per_row_ * partial_bytes;
}

void bind_heads(KernelArgs& args, const Shape& bounds) {
  args.batch = bounds.batch;
  args.heads_kv = bounds.heads_kv;
  args.group_size = bounds.group_size();
  args.by_heads_kv = DivisorArg::of(args.heads_kv);
  args.by_group_size = DivisorArg::of(args.group_size);
  args.most_queries = kMaxSeqlen / args.group_size;
}

void LaunchGeometry::bind(KernelArgs& args, uint64_t workspace) const {
  bind_heads(args, bounds_);
  args.partial_outputs = workspace;
  args.partial_stats = workspace + stats_offset_bytes_;
  args.partial_token_rows = bounds_.heads_q;
  args.combine_workgroups = static_cast<int32_t>(combine_grid_.x);
  args.max_seqlen_q = bounds_.seqlen_q;
  args.max_tokens_q = max_tokens_q_;
  args.row_tiles = row_tiles_;
  args.splits = splits_;
  args.combine_slices_log2 = combine_slices_log2_;
  args.by_splits = DivisorArg::of(splits_);
  args.max_seqlen_kv = bounds_.seqlen_kv;
  args.partials_per_row = partials_per_row_;
  args.splits_own_groups = splits_own_groups_;
}

std::vector<WorkgroupId> LaunchGeometry::attention_workgroups(int sequence, int position, int head_q) const {
  const int group_size = bounds_.group_size();
  const int row = position * group_size + head_q % group_size;
  const int tiles_before = row_tiles_ - 1 - row / rows_per_workgroup_;
  // Without heads_together, a band is one sequence's heads.
  const int64_t band = heads_together_ > 0 ? heads_together_ : bounds_.heads_kv;
  const int64_t head = int64_t{sequence} * bounds_.heads_kv + head_q / group_size;
  const int64_t first_head = head / band * band;
  const int64_t heads_in_band = std::min(band, int64_t{bounds_.batch} * bounds_.heads_kv - first_head);
  std::vector<WorkgroupId> ids;
  for (int split = 0; split < splits_; ++split) {
    const int64_t turn = tiles_before * splits_ + split;
    const int64_t place = first_head * row_tiles_ * splits_ + turn * heads_in_band + head - first_head;
    ids.push_back(
        {static_cast<uint32_t>(place % attention_grid_.x), static_cast<uint32_t>(place / attention_grid_.x)});
  }
  return ids;
}

std::vector<WorkgroupId> LaunchGeometry::combine_workgroups(int sequence, int position, int head_q) const {
  std::vector<WorkgroupId> ids;
  if (combine_grid_.empty()) return ids;
  const uint32_t first_thread = (position * bounds_.heads_q + head_q) * combine_threads_per_row_;
  const uint32_t last_thread = first_thread + combine_threads_per_row_ - 1;
  for (uint32_t x = first_thread / kCombineThreads; x <= last_thread / kCombineThreads; ++x) {
    ids.push_back({x, static_cast<uint32_t>(sequence)});
  }
  return ids;
}

int least_splits(const Kernel& kernel, const Shape& shape) {
  constexpr int kLongKeys = 16384;
  return kernel.balances_splits && shape.batch > 1 &&
                 kernel.problem.keys_in_reach(shape.seqlen_kv) >= kLongKeys
             ? 2
             : 1;
}

bool is_ragged(int rows_per_tile, const Shape& bounds, int64_t batch, int64_t tokens) {
  const int64_t room = batch * bounds.seqlen_q;
  return tokens > room || (bounds.seqlen_q * bounds.group_size() > rows_per_tile && tokens < room - room / 4);
}

int64_t workgroups_per_split(const Kernel& kernel, const Shape& shape) {
  return int64_t{row_tiles(kernel, shape)} * shape.heads_kv * shape.batch;
}

int default_splits(const Kernel& kernel, const Shape& shape, int compute_units) {
  // Below this many keys a split costs more to start and to combine than it saves.
  constexpr int kLeastKeysPerSplit = 256;
  if (kernel.problem.backward()) return default_backward_splits(kernel, shape, compute_units);

  // A compute unit has four SIMDs, and small workgroups leave some of them idle.
  const int per_unit = std::max(4 * wave_size(kernel.arch) / std::max(kernel.attention().threads, 1), 1);
  const int64_t to_fill_chip =
      int64_t{compute_units} * per_unit / std::max<int64_t>(workgroups_per_split(kernel, shape), 1);
  const int keys = kernel.problem.keys_in_reach(shape.seqlen_kv);
  const int64_t worth_making = kernel.problem.invariant()
                                   ? segment_of(std::max(keys - 1, 0)) + 1
                                   : keys / std::max(kLeastKeysPerSplit, kernel.keys_per_block);
  return std::clamp<int64_t>(std::min(to_fill_chip, worth_making), least_splits(kernel, shape), kMaxSplits);
}

int default_splits_or_list(const Kernel& kernel, const Shape& shape, int compute_units) {
  // Over this many keys for each compute unit, a launch takes some tens of times as long as its list.
  constexpr double kLeastKeysPerUnit = 8192;
  const int64_t workgroups = workgroups_per_split(kernel, shape);
  const int64_t at_once = int64_t{compute_units} * kernel.workgroups_per_unit;
  const bool is_long = static_cast<double>(workgroups) * kernel.problem.keys_in_reach(shape.seqlen_kv) >=
                       kLeastKeysPerUnit * compute_units;
  const bool mostly_cached = shape.seqlen_kv / 2 >= shape.seqlen_q;
  // Caches seldom have one length. A grid shares out a small decode batch, but cannot put long sequences
  // first.
  const bool is_uneven =
      mostly_cached && shape.batch > 1 && (!kernel.balances_splits || workgroups >= compute_units);
  const bool last_round_idles = (mostly_cached || !kernel.problem.causal) && workgroups > at_once &&
                                round_up(workgroups, at_once) > workgroups + workgroups / 4;
  // A mask that is read from tensors gives each tile another amount of work. On a grid, persistent workgroups
  // would not make up for that.
  const bool tiles_differ = kernel.resident_workgroups > 0 && kernel.problem.mask_mod.uses(expr::Op::kLoad);
  const bool repays = is_ragged(kernel.rows_per_workgroup, shape, shape.batch, shape.tokens_q()) ||
                      (is_long && (is_uneven || last_round_idles || tiles_differ));
  return kernel.takes_lists() && repays ? kDefaultList : default_splits(kernel, shape, compute_units);
}

}  // namespace attune
