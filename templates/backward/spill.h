// Where dS lies between the spilling dkdv and the spilled dq. See BackwardArgs::spill.
#pragma once

#include "core/problem.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// The address of a key's row in the spilled tile that holds `band`. `chain` counts from the launch's first.
Value spill_row(const Problem& problem, Value chain, Value band, Value key);

// Stores a wave's rounded tile of dS, transposed, whose queries begin at `offset` in their band.
void store_spill(const Problem& problem, Value chain, Value band, Value offset, Value first_key,
                 const Tile& tile);

// A lane stores its elements a chunk at a time, though they are not neighbours. This gives the row of a
// spilled tile that one of its columns belongs to. The columns become dQ's rows, so their order changes no
// sum.
template <class Int>
Int row_of_spilled_column(const MatrixLayout& layout, const Int& column) {
  const Int chunk = column / kChunkElements;
  return chunk % layout.lanes_per_row * layout.run +
         layout.column_offset(chunk / layout.lanes_per_row * kChunkElements + column % kChunkElements);
}

}  // namespace attune::inline kernel_parts
