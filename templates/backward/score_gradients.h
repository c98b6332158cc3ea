// What happens between the backward pass's products, for a tile of Q K^T or of K Q^T. Both give the same
// bits.
#pragma once

#include <optional>

#include "templates/attention/dropout.h"
#include "templates/attention/epilogue.h"
#include "templates/attention/mask.h"
#include "templates/attention/scores.h"

namespace attune::inline kernel_parts {

// What the forward pass and the delta kernel left for some rows.
struct RowStats {
  static RowStats load(const RowTile& tile, const Values& indices);

  Values lse, delta;
};

class ScoreGradients {
 public:
  // `first_row`, in the tile, is the wave's. `stats` are those of the lane's queries, or where the keys are
  // the rows, of its own_columns. `dropout` is there if the Problem has it.
  ScoreGradients(const RowTile& tile, const Coordinates& coordinates, Value first_row, const RowStats& stats,
                 const std::optional<Dropout>& dropout);

  // From the products of Q and K to P, without the weights that are dropped. `first_key` is the wave's.
  Tile weigh(const Tile& products, Value first_key);
  // From those of dO and V, after `weigh`, to the gradients of the scaled products, and of the bias.
  Tile d_products(const Tile& d_weights) const { return times(slopes_, d_weights); }
  Tile d_bias(const Tile& d_weights) const { return times(weights_, d_weights); }

 private:
  Values for_each_query(const Values& own) const;
  Tile times(const Tile& weights, const Tile& d_weights) const;
  // Each element becomes `make` of it and its query's number among the lane's.
  Tile mapped(Tile tile, const std::function<Value(Value, int query, int key)>& make) const;

  Problem problem_;
  Coordinates where_;
  Scores scores_;
  Mask mask_;
  const std::optional<Dropout>& dropout_;
  Values dropout_words_, shifts_, deltas_;
  // P, and P times the softcap's derivative. Both are negated where dropped.
  Tile weights_, slopes_;
};

// Rounds a wave's sums, times `factor`, and stores them. `row_address` is 0 for a row that does not exist.
void store_gradient(const Tile& sums, Value factor, DataType dtype, const Channels& channels,
                    const std::function<Value(Value row)>& row_address);

}  // namespace attune::inline kernel_parts
