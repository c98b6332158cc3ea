// A value for each column of a tile. Many lanes hold the same columns, so each loads or computes only a few
// of the values, and then they pass them round.
#pragma once

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// The columns whose values this lane must make. Some may lie past the tile's.
Values own_columns(Builder& b, const MatrixLayout& layout, int columns);

// From those 32-bit values, one for each of the lane's elements of a row. All lanes must be active.
ColumnValues spread_columns(const MatrixLayout& layout, const Values& own);

}  // namespace attune::inline kernel_parts
