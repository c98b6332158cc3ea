// The blocks of keys that a tile visits. The pipeline, the masks and the segments all take them from here.
#pragma once

#include "templates/attention/ranges.h"
#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

class KeyBlocks {
 public:
  // One split's share of the blocks that hold the keys `visible` to any of the tile's rows, or sink tokens.
  KeyBlocks(const Problem& problem, int keys_per_block, Range<Value> visible, Value split,
            const Allotment& allotment);

  KeyBlocks(const Problem& problem, int keys_per_block)
      : problem_(problem), keys_per_block_(keys_per_block) {}

  // The i32 values from which `any` and `first_key` follow.
  std::vector<Value*> values();

  // Blocks are numbered from key 0, except those of the sink tokens, which are moved up to just before the
  // window's. So a sweep skips all between.
  Value first_key(Value block) const;
  Value any() const { return begin < end; }

  Value begin, end;
  Range<Value> keys;  // Only these may be read, and the sink tokens before them.

 private:
  Problem problem_;
  int keys_per_block_;
  Value first_window_block_, skipped_blocks_;
};

}  // namespace attune::inline kernel_parts
