#pragma once

#include "templates/parts/layout.h"
#include "templates/parts/work.h"

namespace attune {

// Turns a wave's products of Q and K into scores that softmax can take: -inf for a key that the row does not
// see, and with the sign of the scale, so that what is left of the scale is positive.
class Mask {
 public:
  // `first_row` is the wave's, within the tile.
  Mask(const Work& work, const MatrixLayout& layout, Value first_row, int slots);

  Tile apply(const Tile& products, Value first_key) const;

  // What is left of the scale. It is never 0, whose product with -inf would be NaN.
  static Value positive_scale(Builder& b);

 private:
  MatrixLayout layout_;
  Value sign_;
  Value untouched_end_;  // Keys before this need nothing done, in any row of the wave.
  Values visible_ends_;  // For each slot, counted from the lane's first column.
};

}  // namespace attune
