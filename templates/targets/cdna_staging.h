// Moves K and V from global memory into LDS on AMD, through registers.
//
// The unit is a bundle: all that one step reads, which is K of its block and V of the block that lags it. At
// any time one bundle is in LDS, the next is on its way to registers, and the page ids of the one after are
// on their way too.
#pragma once

#include "templates/parts/kv_source.h"
#include "templates/targets/plan.h"

namespace attune {

// On gfx942, the column of the transposed V tile that holds a key. The weights that a lane brings to one
// product are those of two runs of keys, and this puts those keys side by side. Each bit of `key` moves on
// its own.
template <class Int>
Int transposed_column(const MatrixLayout& layout, const Int& key) {
  const int depth = 2 * layout.run * layout.groups;
  return key / depth * depth + key / layout.run % layout.groups * (2 * layout.run) +
         key % depth / (depth / 2) * layout.run + key % layout.run;
}

class CdnaStaging {
 public:
  // Starts the loads of the work's first bundle.
  CdnaStaging(const Variant& variant, const Work& work, Value wave);

  // Writes the bundle that is in registers to the stage at `stage_offset`, and starts the loads of `block`'s.
  // Successive calls name successive blocks.
  void advance(Value stage_offset, Value block);

  // Starts the load of the page ids for the next `advance`.
  void look_up(Value block);

 private:
  // As chunks[row][column], for the lane's rows.
  Tile load(Operand operand, Value block, const Values& pages) const;
  void write(const SharedTile& tile, Value tile_offset, const Tile& chunks) const;
  void write_transposed(Value tile_offset, const Tile& chunks) const;

  Builder& b_;
  Variant variant_;
  StagePlan plan_;
  Value first_key_;
  KvSource source_;
  TileVar pages_;  // Of the last block whose K was requested, and of the one after.
  TileVar keys_;
  TileVar values_;
};

}  // namespace attune
