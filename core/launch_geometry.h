// How a kernel's work is laid over its grid, and its workspace, where it has no work list (core/work_list.h).
// The templates decode the same order.
//
// Attention. The rows of one sequence and KV head are numbered token * group_size + head in the group, so
// that a tile holds the query heads that share its K and V. Grid y is the sequence. Grid x counts, fastest
// first: the KV head, so that workgroups that share KV meet on one XCD; the split; and the row tile, from the
// last to the first, so that a causal launch begins with its heaviest tiles.
//
// With `heads_together`, the grid is renumbered. The KV heads of all sequences are taken that many at a time,
// and each such band goes through its splits and tiles before the next begins. With 8, each XCD then has one
// head's keys at a time, however many heads there are, and short sequences' heavy tiles start together.
//
// A sequence that is longer than the bounds is not split, and a workgroup goes on to the tiles that lie a
// whole grid past its own.
//
// A persistent kernel is launched on fewer workgroups, which go through that grid in the same order.
//
// Where a kernel balances its splits and the batch is ragged, the pairs of grid y and split are only slots,
// which the sequences share out by length.
//
// Combine, which runs only with more than one split. Grid y is the sequence. Threads count, fastest first:
// the slice of the splits that the thread folds, its group of kCombineChannels channels, the query head, and
// the token.
#pragma once

#include <cstdint>
#include <vector>

#include "core/kernel.h"
#include "core/kernel_args.h"
#include "core/shape.h"

namespace attune {

inline constexpr int kMaxSplits = 1024;
inline constexpr int kMaxGridBatch = 65535;  // CUDA's limit on grid y.
inline constexpr int kCombineChannels = 8;
// A slice's threads exchange their results within the smallest wave, of 32 lanes.
inline constexpr int kMaxCombineSlices = 32;
inline constexpr int kSplitsPerCombineSlice = 4;
// With invariant numerics a split leaves a partial result for each of its segments, if all fit in the first
// of these. Otherwise it owns whole groups, if those fit in the second. Otherwise the launch is not split.
inline constexpr int64_t kMaxSegmentWorkspaceBytes = int64_t{64} << 20;
inline constexpr int64_t kMaxInvariantWorkspaceBytes = int64_t{512} << 20;

struct Grid {
  uint32_t x = 0;
  uint32_t y = 1;

  bool empty() const { return x == 0 || y == 0; }
};

struct WorkgroupId {
  uint32_t x = 0;
  uint32_t y = 0;

  auto operator<=>(const WorkgroupId&) const = default;
};

// Fills in the fields of `args` that are the same with a grid and with a work list.
void bind_heads(KernelArgs& args, const Shape& bounds);

class LaunchGeometry {
 public:
  // `bounds` and `max_tokens_q`, the length of the q tensor, are upper bounds; kernels read the real lengths
  // on the device. Throws InputError if a grid would be too large.
  LaunchGeometry(const Kernel& kernel, const Shape& bounds, int max_tokens_q, int splits);

  // An empty grid must not be launched.
  Grid attention_grid() const { return attention_grid_; }
  Grid combine_grid() const { return combine_grid_; }
  uint64_t workspace_bytes() const { return workspace_bytes_; }
  // Those that were asked for, or 1 where invariant numerics could not hold their partial results.
  int splits() const { return splits_; }

  // Fills in the fields of `args` that follow from the geometry. `workspace` is aligned like a tensor.
  void bind(KernelArgs& args, uint64_t workspace) const;

  // The workgroups that compute one row, in a batch whose sequences have one length.
  std::vector<WorkgroupId> attention_workgroups(int sequence, int position, int head_q) const;
  std::vector<WorkgroupId> combine_workgroups(int sequence, int position, int head_q) const;

 private:
  Shape bounds_;
  int max_tokens_q_;
  int splits_;
  int rows_per_workgroup_;
  int heads_together_;
  int row_tiles_ = 0;
  int combine_slices_log2_ = 0;
  int combine_threads_per_row_ = 0;
  Grid attention_grid_;
  Grid combine_grid_;
  int partials_per_row_ = 0;
  bool splits_own_groups_ = false;
  uint64_t stats_offset_bytes_ = 0;
  uint64_t workspace_bytes_ = 0;
};

// The fewest splits worth planning for. A batch with a long bound is ragged in practice, and one long
// sequence would hold up the launch unless there are slots to spare for it. An even batch hardly notices
// them.
int least_splits(const Kernel& kernel, const Shape& shape);

// Whether a grid for these bounds would be largely idle, or too small, for a call of that many tokens.
bool is_ragged(int rows_per_tile, const Shape& bounds, int64_t batch, int64_t tokens);

// The workgroups of one split of a launch.
int64_t workgroups_per_split(const Kernel& kernel, const Shape& shape);

// A split count that fills the chip, for a Shape that has not been tuned.
int default_splits(const Kernel& kernel, const Shape& shape, int compute_units);
// That, or a work list where it is likely to repay its launch.
int default_splits_or_list(const Kernel& kernel, const Shape& shape, int compute_units);

}  // namespace attune
