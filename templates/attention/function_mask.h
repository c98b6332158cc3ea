#pragma once

#include "templates/attention/coordinates.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {

// A wave's scores, with -inf for those that the mask function or the block map hides. `first_row`, in the
// work item's tile, and `first_key`, in the sequence, are the wave's. All lanes must be active.
Tile masked_by_function(const RowTile& work, const Coordinates& where, Value first_row, Value first_key,
                        Tile scores);

}  // namespace attune::inline kernel_parts
