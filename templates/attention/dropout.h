// Dropout's mask, as core/dropout.h defines it, in either orientation of a tile.
#pragma once

#include "templates/attention/coordinates.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {

// What the weights that are kept are multiplied by.
Value dropout_gain(Builder& b);

class Dropout {
 public:
  Dropout(const Sequence& sequence, const Coordinates& coordinates);

  // One for each of the lane's queries. `first_row`, in the tile, is the wave's.
  Values query_words(const RowTile& tile, Value first_row) const;
  // `weights`, with `dropped` of each one that is dropped. `first_key`, in the sequence, is the wave's.
  Tile apply(Tile weights, const Values& query_words, Value first_key,
             const std::function<Value(Value)>& dropped) const;

 private:
  // For each of the lane's queries or keys, from its place in the wave's tile.
  Values words(bool are_columns, int count, const std::function<Value(Value)>& make) const;

  Coordinates where_;
  Value low_, high_, threshold_;
};

}  // namespace attune::inline kernel_parts
