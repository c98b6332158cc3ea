#include "tuner/search/ladders.h"

#include <algorithm>
#include <set>

#include "core/backward_geometry.h"
#include "core/contract.h"
#include "core/integer.h"

namespace attune {
namespace {

// The blocks, or with invariant numerics the segments, that the keys in reach of the last query fall into.
int most_parts(const Kernel& kernel, const Shape& shape) {
  const int keys = kernel.problem.keys_in_reach(shape.seqlen_kv);
  if (!kernel.problem.invariant() || keys == 0) return ceil_div(keys, kernel.keys_per_block);
  return segment_of(shape.seqlen_kv - 1) - segment_of(shape.seqlen_kv - keys) + 1;
}

std::vector<int> backward_split_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  // Past this, the last round is too small a part of the time to repay the partial results.
  constexpr int kMostRounds = 16;
  const int64_t to_fill =
      int64_t{kMostRounds} * compute_units * kernel.workgroups_per_unit / unsplit_workgroups(kernel, shape);
  std::set<int> rungs = {1, default_backward_splits(kernel, shape, compute_units)};
  for (int splits = 2; splits <= std::min<int64_t>(to_fill, kMaxSplits); ++splits) {
    if (can_be_timed(kernel, shape, splits)) rungs.insert(splits);
  }
  return {rungs.begin(), rungs.end()};
}

}  // namespace

int64_t unsplit_workgroups(const Kernel& kernel, const Shape& shape) {
  if (!kernel.problem.backward()) return workgroups_per_split(kernel, shape);
  return std::max<int64_t>(ceil_div(shape.tokens_kv(), kernel.keys_per_workgroup), 1) * shape.heads_kv;
}

bool can_be_timed(const Kernel& kernel, const Shape& shape, int splits) {
  if (is_listed(splits)) return kernel.takes_lists();
  if (kernel.problem.backward()) {
    BackwardSize size{shape, shape.is_mixed(), shape.is_mixed()};
    if (shape.is_mixed()) size.shape.seqlen_kv = static_cast<int>(shape.tokens_kv());
    // Only spilling depends on the compute units and the queries.
    return BackwardGeometry(kernel, 1, size, splits, kMaxBackwardScratchBytes, Spilling::kNever).splits() ==
           splits;
  }
  const LaunchGeometry geometry(kernel, shape, static_cast<int>(shape.tokens_q()), splits);
  return geometry.workspace_bytes() <= max_timed_workspace_bytes(kernel.problem);
}

std::vector<int> split_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  constexpr int kMostRounds = 8;
  if (kernel.problem.backward()) return backward_split_ladder(kernel, shape, compute_units);
  // A plan would not lay these over a grid.
  if (kernel.takes_lists() && is_ragged(kernel.rows_per_workgroup, shape, shape.batch, shape.tokens_q()))
    return {};
  const int64_t workgroups = workgroups_per_split(kernel, shape);
  const int64_t most = std::min<int64_t>(
      {kMaxSplits, most_parts(kernel, shape), int64_t{kMostRounds} * compute_units / workgroups});
  std::set<int> rungs = {least_splits(kernel, shape)};
  const auto add = [&](int64_t splits) {
    if (splits < least_splits(kernel, shape) || splits > most) return;
    const LaunchGeometry geometry(kernel, shape, static_cast<int>(shape.tokens_q()), splits);
    if (geometry.splits() < splits || !can_be_timed(kernel, shape, splits)) return;
    // A split that has no partial result to write has no work.
    KernelArgs args;
    geometry.bind(args, 0);
    if (splits <= args.partials_per_row) rungs.insert(splits);
  };
  add(default_splits(kernel, shape, compute_units));
  for (int splits = 2; splits <= kMaxSplits; splits *= 2) add(splits);
  for (int rounds : {1, 2, 3, 4, 6, kMostRounds}) add(int64_t{rounds} * compute_units / workgroups);
  if (kernel.problem.invariant()) {
    for (int each : {1, 2, 3, 4}) add(ceil_div(most_parts(kernel, shape), each));
    add(ceil_div(kernel.problem.keys_in_reach(shape.seqlen_kv), kGroupKeys));
  }
  return {rungs.begin(), rungs.end()};
}

std::vector<int> list_ladder(const Kernel& kernel, const Shape& shape, int compute_units) {
  // On an even shape a list can save only a part of the last round.
  constexpr int kMostRounds = 16;
  const bool has_many_rounds =
      workgroups_per_split(kernel, shape) > int64_t{kMostRounds} * compute_units * kernel.workgroups_per_unit;
  if (!kernel.takes_lists() || (has_many_rounds && !shape.is_mixed())) return {};
  // A mix stands for other steps too, and one of those may have a sequence that must be split.
  std::vector<int> rungs;
  if (!shape.is_mixed()) rungs.push_back(kUnsplitList);
  for (int piece_keys : {16384, 4096, 1024}) {
    if (listed(piece_keys) == kDefaultList ||
        piece_keys / kThinPieceRatio / kShortStepRatio < kernel.problem.keys_in_reach(shape.seqlen_kv)) {
      rungs.push_back(listed(piece_keys));
    }
  }
  return rungs;
}

}  // namespace attune
