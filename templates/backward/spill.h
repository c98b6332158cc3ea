// Where dS lies between the spilling dkdv and the spilled dq. See BackwardArgs::spill.
#pragma once

#include "core/problem.h"
#include "templates/tile/spec.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// A row is cut into the pieces that its lanes store at a time, and the pieces of the rows that a wave stores
// together are neighbours. So each store fills whole cache lines.
StreamSpec spill_stream(const Problem& problem, const MatrixLayout& layout);

// The address of a key's row in the spilled tile that holds `band`. `chain` counts from the launch's first.
Value spill_row(const Problem& problem, const MatrixLayout& layout, Value chain, Value band, Value key);

// Stores a wave's rounded tile of dS, transposed, whose queries begin at `offset` in their band. A lane
// stores a chunk at a time, so the columns are in the order of MatrixLayout::column_at. They become dQ's
// rows, so that changes no sum.
void store_spill(const Problem& problem, Value chain, Value band, Value offset, Value first_key,
                 const Tile& tile);

}  // namespace attune::inline kernel_parts
