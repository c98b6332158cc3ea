// The blocks of queries that a tile of keys sweeps, in the contract's order. They are numbered from 0.
#pragma once

#include "templates/attention/block_set.h"
#include "templates/backward/items.h"

namespace attune::inline kernel_parts {

struct QueryBlock {
  Value band;
  RowTile rows;
  std::optional<Value> is_full;  // As for a KeyBlock.
};

// The variant and the item must outlive it. Where the Problem skips blocks, all lanes must be active.
class QueryBlocks {
 public:
  QueryBlocks(const Variant& variant, const KeyItem& item);

  Value any() const { return visits_.begin < visits_.end; }
  Value count() const { return (visits_.end - visits_.begin) * per_band_; }
  // Past the end, the last band stands in.
  QueryBlock at(Value block) const;
  Value offset_in_band(Value block) const { return block % per_band_ * queries_; }

 private:
  const Problem& problem_;
  const KeyItem& item_;
  int queries_, per_band_;
  std::optional<BlockSet> set_;  // Of the item's bands.
  Range<Value> visits_;          // Indices in that, or without it bands.
};

}  // namespace attune::inline kernel_parts
