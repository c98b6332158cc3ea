// How a row's state leaves the kernel: as O and LSE, or as one split's partial result in the workspace.
#pragma once

#include "templates/parts/fold.h"
#include "templates/parts/work.h"

namespace attune {

// The channels that a lane holds: runs of `run` neighbours, `stride` apart, from `first` on. Where a run is
// less than 16 bytes of O, the lanes `lane_stride` apart hold the runs between, and all lanes must be active.
struct Channels {
  Value first;
  int run;
  int stride = 0;
  int lane_stride = 0;
};

// Writes O and LSE, or the partial result if the sequence is split. A row that does not exist writes nothing.
void store_row(const Problem& problem, const Work& work, const Row& row, const RowState& state,
               const Channels& channels);

void store_final(const Problem& problem, const Sequence& sequence, const Row& row, const RowState& state,
                 const Channels& channels);

// Reads `channels.run` channels of a partial result.
RowState load_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value split,
                      const Channels& channels);

}  // namespace attune
