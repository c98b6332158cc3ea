#include "core/backward_geometry.h"

#include <cmath>
#include <limits>

#include "core/contract.h"
#include "core/error.h"
#include "core/integer.h"
#include "core/launch_geometry.h"

namespace attune {
namespace {

constexpr int kScoreBytes = 2;
constexpr double kNever = std::numeric_limits<double>::infinity();

// The costs that choose the passes, in the time that dkdv takes for one band and one tile of keys.
constexpr double kItemCost = 4;   // To fetch K and V, and to store dK and dV.
constexpr double kCarryCost = 3;  // To take them from the pass before, in float32.
constexpr double kPassCost = 10;  // Two launches, and the start and end of the second.
// Over dkdv's own work:
constexpr double kStoringShare = 0.05;      // Storing dS.
constexpr double kSpilledShare = 0.35;      // The spilled dq at the speed of memory,
constexpr double kSpilledAloneShare = 0.3;  // and on a chip that is partly idle.
constexpr double kRecomputedShare = 0.75;

int64_t tiles_of(int64_t rows, int tile, bool packed, int batch) {
  return packed ? rows / tile + batch : ceil_div(rows, tile);
}

int checked(int64_t count, int64_t most = INT32_MAX) {
  if (count > most)
    throw InputError("the backward pass has more tiles than one launch can take; give it fewer tokens");
  return static_cast<int>(count);
}

// The least that gives as few parts as `most` does, and is a multiple of `step`.
int evened(int whole, int most, int step) { return round_up(ceil_div(whole, ceil_div(whole, most)), step); }

}  // namespace

int usable_backward_splits(const Problem& problem, const Shape& shape, int splits) {
  splits = problem.invariant() ? 1 : std::clamp(splits, 1, std::min(shape.group_size(), kMaxSplits));
  while (shape.group_size() % splits != 0) --splits;
  return splits;
}

int default_backward_splits(const Kernel& kernel, const Shape& shape, int compute_units) {
  // A causal sequence's first tile has twice the mean's work, so it takes twice as many to even them out.
  const double wanted = compute_units * kernel.workgroups_per_unit * (kernel.problem.causal ? 1.8 : 0.9);
  const int64_t tiles = ceil_div(shape.tokens_kv(), kernel.keys_per_workgroup) * shape.heads_kv;
  int splits = 1;
  while (splits < shape.group_size() &&
         (shape.group_size() % splits != 0 || static_cast<double>(tiles * splits) < wanted))
    ++splits;
  return usable_backward_splits(kernel.problem, shape, splits);
}

BackwardGeometry::BackwardGeometry(const Kernel& kernel, int compute_units, const BackwardSize& size,
                                   int splits, int64_t scratch_bytes, Spilling spilling)
    : kernel_(kernel),
      size_(size),
      resident_workgroups_(compute_units * kernel.workgroups_per_unit),
      scratch_bytes_(std::min(scratch_bytes, kMaxBackwardScratchBytes)),
      splits_(usable_backward_splits(kernel.problem, size.shape, splits)) {
  const Shape& shape = size.shape;
  key_tiles_ = checked(tiles_of(shape.seqlen_kv, kernel.keys_per_workgroup, size.packed_kv, shape.batch));
  const int heads = checked(int64_t{size.packed_kv ? 1 : shape.batch} * shape.heads_kv, INT32_MAX / splits_);
  // No launch is larger than these two, so nothing is enqueued before an error.
  checked(int64_t{heads} * splits_ * key_tiles_, INT32_MAX / kernel.entries.at(Role::kKeyGradients).threads);
  row_chains_ = checked(int64_t{size.packed_q ? 1 : shape.batch} * shape.heads_kv);
  row_tiles_ = checked(tiles_of(int64_t{shape.seqlen_q} * shape.group_size(), kernel.rows_per_workgroup,
                                size.packed_q, shape.batch));
  checked(int64_t{row_chains_} * row_tiles_, INT32_MAX / kernel.entries.at(Role::kQueryGradients).threads);
  if (partial_bytes(heads * splits_) > scratch_bytes_) splits_ = 1;
  group_chains_ = chains_ = heads * splits_;
  chain_heads_ = shape.group_size() / splits_;
  // Only the device knows how much dS a packed batch has.
  const bool is_dense = !size.packed_q && !size.packed_kv;
  if (kernel.spills_scores() && spilling != Spilling::kNever && is_dense && chains_ > 0 && key_tiles_ > 0 &&
      shape.seqlen_q > 0)
    choose_passes(spilling);
}

int64_t BackwardGeometry::most_scratch_bytes(const Kernel& kernel, const Shape& bounds, int splits) {
  const Problem& problem = kernel.problem;
  splits = usable_backward_splits(problem, bounds, splits);
  // A packed batch may take one more tile for each sequence.
  const double keys =
      (ceil_div(bounds.seqlen_kv, kernel.keys_per_workgroup) + 1.0) * kernel.keys_per_workgroup;
  const int64_t rows =
      round_up(int64_t{bounds.seqlen_q}, band_queries(problem)) * (bounds.group_size() / splits);
  const int64_t key_bytes =
      (splits > 1 ? partial_gradient_bytes(problem) : 0) +
      (kernel.spills_scores() ? round_up(rows, spilled_tile_rows(problem)) * kScoreBytes : 0);
  const double bytes = keys * static_cast<double>(key_bytes) * bounds.batch * bounds.heads_kv * splits;
  return static_cast<int64_t>(std::min(bytes, static_cast<double>(kMaxBackwardScratchBytes)));
}

int64_t BackwardGeometry::partial_bytes(int chains) const {
  return int64_t{chains} * key_tiles_ * kernel_.keys_per_workgroup * partial_gradient_bytes(kernel_.problem);
}

// For each chain. A single pass without splits has no partial results.
int64_t BackwardGeometry::spill_room(int chains) const {
  const int64_t whole =
      int64_t{bands_} * band_queries(kernel_.problem) * keys_seen_below(bands_) * kScoreBytes;
  const bool is_single = splits_ == 1 && whole <= scratch_bytes_ / chains;
  return (scratch_bytes_ - (is_single ? 0 : partial_bytes(chains))) / chains;
}

// In whole tiles, of which there is at least one.
int BackwardGeometry::keys_seen_below(int band) const {
  const Problem& problem = kernel_.problem;
  const Shape& shape = size_.shape;
  int64_t keys = shape.seqlen_kv;
  if (!size_.has_lengths && (problem.causal || problem.window_right != kUnbounded)) {
    const int first_place = problem.corner == Corner::kTopLeft ? 0 : shape.seqlen_kv - shape.seqlen_q;
    const int64_t queries = int64_t{ceil_div(band, chain_heads_)} * band_queries(problem);
    keys = std::clamp<int64_t>(first_place + queries + std::max(problem.window_right, 0), 1, keys);
  }
  return static_cast<int>(round_up(keys, kernel_.keys_per_workgroup));
}

// It is `end_band` if not even one tile fits.
int BackwardGeometry::first_band_of_pass(int chains, int end_band) const {
  const int64_t tile_bytes =
      int64_t{keys_seen_below(end_band)} * spilled_tile_rows(kernel_.problem) * kScoreBytes;
  const int64_t tiles = std::clamp<int64_t>(spill_room(chains) / tile_bytes, 0, end_band / bands_per_tile_);
  return end_band - static_cast<int>(tiles) * bands_per_tile_;
}

double BackwardGeometry::mean_keys(int first_band, int end_band) const {
  return (keys_seen_below(first_band + 1) + static_cast<double>(keys_seen_below(end_band))) / 2;
}

// Of one launch of dkdv, in which each workgroup goes to the first compute unit that is free. The tiles that
// all its bands see take whole rounds. The others get steadily lighter, and two of them fill each gap in the
// last round.
double BackwardGeometry::sweep_cost(int chains, int first_band, int end_band) const {
  const int bands = end_band - first_band;
  const double overhead = kItemCost + (bands < bands_ || splits_ > 1 ? kCarryCost : 0);
  const double share = static_cast<double>(chains) / kernel_.keys_per_workgroup / resident_workgroups_;
  const double full = keys_seen_below(first_band + 1) * share,
               partly = keys_seen_below(end_band) * share - full;
  const double gaps = std::ceil(full) - full, overhang = partly > 2 * gaps ? 1 - 2 * gaps / partly : 0;
  return std::max((std::ceil(full) + overhang) * (bands + overhead),
                  full * (bands + overhead) + partly * (bands / 2.0 + overhead));
}

double BackwardGeometry::pass_cost(int chains, int first_band, int end_band) const {
  const double rounds =
      static_cast<double>(end_band - first_band) / bands_per_tile_ * chains / resident_workgroups_;
  const double spilled = mean_keys(first_band, end_band) / kernel_.keys_per_workgroup * bands_per_tile_ *
                         std::max(rounds * kSpilledShare, std::ceil(rounds) * kSpilledAloneShare);
  return sweep_cost(chains, first_band, end_band) * (1 + kStoringShare) + spilled + kPassCost;
}

double BackwardGeometry::spilling_cost(int chains) const {
  double cost = 0;
  for (int end = bands_; end > 0;) {
    const int first = first_band_of_pass(chains, end);
    if (first == end) return kNever;
    cost += pass_cost(chains, first, end);
    end = first;
  }
  return cost * ceil_div(chains_, chains);
}

// Few chains at a time make long items, which seldom carry their sums. Many make enough items to fill the
// chip.
void BackwardGeometry::choose_passes(Spilling spilling) {
  const int band = band_queries(kernel_.problem);
  bands_per_tile_ = spilled_tile_rows(kernel_.problem) / band;
  bands_ = round_up(ceil_div(size_.shape.seqlen_q, band) * chain_heads_, bands_per_tile_);
  double least = kNever;
  int best = 0;
  for (int most = chains_; most >= splits_; most = std::min(most * 3 / 4, most - 1) / splits_ * splits_) {
    const int chains = evened(chains_, most, splits_);
    const double cost = spilling_cost(chains);
    if (cost < least) best = chains;
    least = std::min(least, cost);
  }
  const double work =
      mean_keys(0, bands_) / kernel_.keys_per_workgroup * bands_ * chains_ / resident_workgroups_;
  const double recomputing = sweep_cost(chains_, 0, bands_) + kPassCost + work * kRecomputedShare;
  spills_ = least < (spilling == Spilling::kIfFaster ? recomputing : kNever);
  if (spills_) group_chains_ = best;
}

void BackwardGeometry::bind(BackwardArgs& args, uint64_t scratch) const {
  args.splits = splits_;
  args.chain_heads = chain_heads_;
  args.by_chain_heads = DivisorArg::of(chain_heads_);
  args.partial_outputs = scratch;
  const bool has_partials = splits_ > 1 || (spills_ && first_band_of_pass(group_chains_, bands_) > 0);
  args.spill = scratch + (has_partials ? partial_bytes(group_chains_) : 0);
}

int BackwardGeometry::bind_pass(BackwardArgs& args, int end_band) const {
  args.folded_splits = 0;
  args.is_first_pass = end_band == bands_ ? 1 : 0;
  args.end_band = spills_ ? end_band : INT32_MAX;
  if (!spills_) return 0;
  args.first_band = first_band_of_pass(group_chains_, end_band);
  args.spill_keys = keys_seen_below(end_band);
  args.spill_tiles = (end_band - args.first_band) / bands_per_tile_;
  return args.first_band;
}

uint32_t BackwardGeometry::bind_items(BackwardArgs& args, int first_chain, int chains, int tiles) const {
  // AMD's eight dies take the workgroups in turn, so each L2 then sees an eighth of the chains.
  constexpr int kDies = 8;
  // With two rounds in a section, its light tiles even out its heavy ones.
  const int section = round_up(ceil_div(2 * resident_workgroups_, std::max(tiles, 1)), kDies);
  args.items = {first_chain, chains, chains > section ? evened(chains, section, kDies) : chains, tiles};
  return chains * tiles;
}

}  // namespace attune
