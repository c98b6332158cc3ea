// A row's result over some of its keys, and how such results are joined.
#pragma once

#include <span>

#include "templates/parts/tile.h"

namespace attune {

// The reference of a row that has seen no key. It is finite, so that differences of references are never NaN.
inline constexpr float kEmptyReference = -0x1p127F;

// With each key's weight 2^(score - reference), scores being scaled and in log2 units: the sum of the
// weights, and some channels of the weighted sum of V. An empty row has kEmptyReference and zeros.
struct RowState {
  Value reference;
  Value sum;
  Values output;
};

// The state over all the keys of `parts`, which hold the same channels.
RowState fold(std::span<const RowState> parts);

}  // namespace attune
