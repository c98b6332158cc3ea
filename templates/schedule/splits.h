// Which sequence has which of a launch's splits, where it has no work list.
//
// A launch has batch * splits of them, numbered grid_y * splits + grid_split, and by default each sequence
// has those of its own grid y. Where the Schedule balances splits and the lengths differ much, they are
// shared out in proportion to length instead, at least one to each sequence.
//
// All lanes of a wave must be active, and give the same arguments.
#pragma once

#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

struct SplitSequence {
  SequenceBounds bounds;
  Allotment allotment;
  Value split;  // Among its own.
};

SplitSequence sequence_at(const Variant& variant, const SequenceBounds& bounds);
// The sequence that has this split of the launch. `of_grid_y` is the one at the workgroup's place.
SplitSequence sequence_of_split(const Variant& variant, const SequenceBounds& of_grid_y, Value grid_split);

}  // namespace attune::inline kernel_parts
