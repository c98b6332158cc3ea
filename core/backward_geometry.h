// How a backward call's work is cut into launches, within the workspace that it has. core/backward_args.h
// describes the kernels.
#pragma once

#include <cstdint>

#include "core/backward_args.h"
#include "core/kernel.h"
#include "core/shape.h"

namespace attune {

// For the spilled dS and the partial results together.
inline constexpr int64_t kMaxBackwardScratchBytes = int64_t{1} << 30;

// What the host knows of a call.
struct BackwardSize {
  Shape shape;  // Its lengths are the sizes of the token axes.
  bool packed_q = false, packed_kv = false;
  bool has_lengths = false;  // Whether arrays on the device may shorten or move the sequences.
};

// Whether a Kernel that can spill dS does so. Tests spill where it does not pay.
enum class Spilling { kNever, kIfFaster, kIfPossible };

// The largest split count up to `splits` that divides a KV head's query heads. Invariant numerics have 1.
int usable_backward_splits(const Problem& problem, const Shape& shape, int splits);
// The fewest that fill the chip.
int default_backward_splits(const Kernel& kernel, const Shape& shape, int compute_units);

// Any grid that is too large throws InputError.
class BackwardGeometry {
 public:
  // With too few `scratch_bytes` it spills in smaller passes, then not at all, and then does not split.
  BackwardGeometry(const Kernel& kernel, int compute_units, const BackwardSize& size, int splits,
                   int64_t scratch_bytes, Spilling spilling);

  // As many as any call within these bounds can use.
  static int64_t most_scratch_bytes(const Kernel& kernel, const Shape& bounds, int splits);

  // Calls launch(role, workgroups) for the kernels of dK, dV and dQ in order, each with `args` filled in for
  // it.
  template <class Launch>
  void for_each_launch(BackwardArgs& args, uint64_t scratch, const Launch& launch) const {
    bind(args, scratch);
    const Role keys = spills_ ? Role::kSpillingKeyGradients : Role::kKeyGradients;
    for (int first = 0; first < chains_; first += group_chains_) {
      const int chains = std::min(group_chains_, chains_ - first);
      int end_band = bands_;
      do {
        end_band = bind_pass(args, end_band);
        launch(keys, bind_items(args, first, chains, key_tiles_));
        if (!spills_) break;
        launch(Role::kSpilledQueryGradients, bind_items(args, first, chains, args.spill_tiles));
      } while (end_band > 0);
      if (splits_ == 1) continue;
      args.folded_splits = splits_;
      launch(Role::kKeyGradients, bind_items(args, first / splits_, chains / splits_, key_tiles_));
    }
    if (!spills_) launch(Role::kQueryGradients, bind_items(args, 0, row_chains_, row_tiles_));
  }

  bool spills() const { return spills_; }
  int splits() const { return splits_; }

 private:
  int64_t partial_bytes(int chains) const;
  int64_t spill_room(int chains) const;
  int keys_seen_below(int band) const;
  int first_band_of_pass(int chains, int end_band) const;
  double sweep_cost(int chains, int first_band, int end_band) const;
  double mean_keys(int first_band, int end_band) const;
  double pass_cost(int chains, int first_band, int end_band) const;
  double spilling_cost(int chains) const;
  void choose_passes(Spilling spilling);

  void bind(BackwardArgs& args, uint64_t scratch) const;
  // Returns its first band.
  int bind_pass(BackwardArgs& args, int end_band) const;
  uint32_t bind_items(BackwardArgs& args, int first_chain, int chains, int tiles) const;

  const Kernel& kernel_;
  BackwardSize size_;
  int resident_workgroups_;
  int64_t scratch_bytes_;
  int splits_;
  int key_tiles_ = 0, chains_ = 0, chain_heads_ = 0;
  int row_tiles_ = 0, row_chains_ = 0;  // Of the dq that computes the scores.
  int bands_per_tile_ = 0, bands_ = 0;  // The second is for spilling only.
  bool spills_ = false;
  int group_chains_ = 0;  // That go through their passes together.
};

}  // namespace attune
