// How a row's state leaves the kernel: as O and LSE, or as one split's partial result in the workspace.
#pragma once

#include "templates/attention/fold.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {

// The channels that a lane holds: runs of `run` neighbours, `stride` apart, from `first` on. Where a run is
// less than 16 bytes of O, the lanes `lane_stride` apart hold the runs between, and all lanes must be active.
struct Channels {
  Value first;
  int run;
  int stride = 0;
  int lane_stride = 0;
  bool padded = false;  // Whether some may lie past the head size. Those are dropped.
};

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
