// What one workgroup computes: a tile of rows of one sequence and KV head, against one split of its keys.
// The order of the grid is described in core/launch_geometry.h.
#pragma once

#include "templates/parts/ranges.h"
#include "templates/parts/sequence.h"
#include "templates/variant.h"

namespace attune {

// A row past the end of the sequence stands in for the last one, so it can be loaded and computed like any
// other.
struct Row {
  Value exists;
  Value position;  // In the sequence.
  Value head;
  Value visible_end;
};

struct Work {
  Work(const Variant& variant, Value grid_x, Value grid_y);

  // `index` counts within the tile.
  Row row(Value index) const;

  bool causal;
  Sequence sequence;
  Value head_kv;
  Value split;
  Value first_row;
  Value rows;  // Of the tile, that exist. It is 0 or less where a ragged batch leaves nothing to do.
  Range<Value> blocks;
  Value key_end;  // No key from here on may be read.
  Value has_keys;
};

}  // namespace attune
