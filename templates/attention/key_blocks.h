// The blocks of keys that a tile visits. The pipeline, the masks and the segments all take them from here.
#pragma once

#include <optional>

#include "templates/attention/block_set.h"
#include "templates/attention/ranges.h"
#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

struct RowTile;

// One block of a sweep. Where the Problem skips blocks, the rest is known too.
struct KeyBlock {
  Value number;
  std::optional<Value> first_key;
  std::optional<Value> is_full;  // Whether the mask function and the block map hide none of it.
};

// Where the Problem skips blocks, all lanes must be active for each call.
class KeyBlocks {
 public:
  // One split's share of the blocks that hold the keys `visible` to any of the tile's rows, or sink tokens.
  KeyBlocks(const Problem& problem, int keys_per_block, Range<Value> visible, Value split,
            const Allotment& allotment);

  KeyBlocks(const Problem& problem, int keys_per_block)
      : problem_(problem), keys_per_block_(keys_per_block) {}

  // The i32 values from which the rest follows.
  std::vector<Value*> values();
  // Call this next. It drops the blocks that the tile need not visit, if the Problem skips any.
  void skip_hidden(const RowTile& tile, Value split);

  // A lookup takes a while, so make it before waiting for the block's products.
  KeyBlock at(Value block) const;
  Value first_key(const KeyBlock& block) const;
  Value first_key(Value block) const { return first_key(at(block)); }
  // The key itself, or one that may be read if it lies between the sink tokens and `keys`.
  Value stand_in(Value key) const;
  Value any() const { return begin < end; }

  Value begin, end;
  Range<Value> keys;  // Only these may be read, and the sink tokens before them.

 private:
  // Candidates are numbered from key 0, except those of the sink tokens, which are moved up to just before
  // the window's. So a sweep skips all between. With page lists they are numbered along the list.
  Value first_key_of_candidate(Value candidate) const;
  Cover cover_of_cell(const RowTile& tile, const Range<Value>& cell) const;

  Problem problem_;
  int keys_per_block_;
  Value first_window_block_, skipped_blocks_;
  Range<Value> candidates_;
  std::optional<BlockSet> set_;  // Of those. A block's number is then its index here.
  Value sequence_, head_kv_;     // Whose page list it is.
};

}  // namespace attune::inline kernel_parts
