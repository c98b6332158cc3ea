// Where dS lies between the spilling dkdv and the spilled dq. See BackwardArgs::spill.
#pragma once

#include "core/problem.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// The address of a key's row in the spilled tile that holds `band`. `chain` counts from the launch's first.
Value spill_row(const Problem& problem, Value chain, Value band, Value key);

// Stores a wave's rounded tile of dS, transposed, whose queries begin at `offset` in their band. A lane
// stores a chunk at a time, so the columns are in the order of MatrixLayout::column_at. They become dQ's
// rows, so that changes no sum.
void store_spill(const Problem& problem, Value chain, Value band, Value offset, Value first_key,
                 const Tile& tile);

}  // namespace attune::inline kernel_parts
