// Turns a wave's rows of an fp8 block, in shared memory, into what wgmma reads. Rows are whole panels.
#pragma once

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

inline constexpr int kConvertedRows = 32;

struct SharedTile {
  const SharedLayout& layout;
  Value offset;
};

// Each takes the kConvertedRows from `first_row` on. This one widens them to fp16.
void widen_rows(const SharedTile& from, const SharedTile& to, Value first_row);
// This one makes them columns, in the order of MatrixLayout::paired.
void transpose_rows(const SharedTile& from, const SharedTile& to, Value first_row);

}  // namespace attune::inline kernel_parts
