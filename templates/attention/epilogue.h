// How a row's state leaves the kernel: as O and LSE, or as one split's partial result in the workspace.
#pragma once

#include "templates/attention/fold.h"
#include "templates/attention/work.h"
#include "templates/tile/layout.h"

namespace attune::inline kernel_parts {

// The channels that a lane holds: runs of `run` neighbours, `stride` apart, from `first` on. Where a run is
// less than 16 bytes of O, the lanes `lane_stride` apart hold the runs between, and all lanes must be active.
struct Channels {
  Value first;
  int run;
  int stride = 0;
  int lane_stride = 0;
  int end = 0;  // The head size, if some may lie past it. Those are dropped.

  // Of a wave's tile, which begins at channel `first`. `padded` channels are divided among the waves.
  static Channels of_tile(const MatrixLayout& layout, Value lane, Value first, int padded, int head_size) {
    return {first + layout.first_column(lane), layout.run, layout.run * layout.lanes_per_row,
            layout.lane_stride, padded == head_size ? 0 : head_size};
  }
};

// Stores a 16-bit row. `pairs` has two channels to a word, and `row_address` is 0 for no row.
void store_pairs(Value row_address, Values pairs, Channels channels);

// A row that does not exist writes nothing.
void store_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value partial,
                   const RowState& state, const Channels& channels);

// Counts in the learned sink and V's scale, and writes O and LSE.
void store_final(const Problem& problem, const Sequence& sequence, const Row& row, const RowState& state,
                 const Channels& channels);

// For fast numerics: the final result, or the work item's partial one if its sequence is split.
void store_row(const WorkItem& work, const Row& row, const RowState& state, const Channels& channels);

// Reads `channels.run` channels of a partial result.
RowState load_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value partial,
                      const Channels& channels);

}  // namespace attune::inline kernel_parts
