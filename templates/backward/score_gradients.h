// What happens between the backward pass's products, for a tile of Q K^T or of K Q^T. Both give the same
// bits.
#pragma once

#include <optional>

#include "core/backward_args.h"
#include "templates/attention/dropout.h"
#include "templates/attention/epilogue.h"
#include "templates/attention/mask.h"
#include "templates/attention/scores.h"

namespace attune::inline kernel_parts {

// The members of a RowStats, as values that come with a row.
inline constexpr int kShift = offsetof(RowStats, shift) / sizeof(float),
                     kDelta = offsetof(RowStats, delta) / sizeof(float);
inline constexpr int kRowStatsValues = sizeof(RowStats) / sizeof(float);

Value row_stats_address(Value outer, Value token, Value head);

class ScoreGradients {
 public:
  using ByQuery = std::function<Value(int query)>;

  // `first_row`, in the tile, is the wave's. `dropout` is there if the Problem has it.
  ScoreGradients(const RowTile& tile, const Coordinates& coordinates, Value first_row,
                 const std::optional<Dropout>& dropout);

  // From the products of Q and K to P, without the weights that are dropped. `first_key` is the wave's, and
  // there is a shift, and below a delta, for each of the lane's queries.
  Tile weigh(const Tile& products, Value first_key, std::optional<Value> is_full, const ByQuery& shifts);
  // From those of dO and V, after `weigh`, to the gradients of the scaled products, and of the bias.
  Tile d_products(const Tile& d_weights, const ByQuery& deltas) const {
    return times(slopes_, d_weights, deltas);
  }
  Tile d_bias(const Tile& d_weights, const ByQuery& deltas) const {
    return times(weights_, d_weights, deltas);
  }

 private:
  Tile times(const Tile& weights, const Tile& d_weights, const ByQuery& deltas) const;
  // Each element becomes `make` of it, and of its query's and its key's numbers among the lane's.
  Tile mapped(Tile tile, const std::function<Value(Value, int query, int key)>& make) const;

  Problem problem_;
  Coordinates where_;
  Scores scores_;
  Mask mask_;
  const std::optional<Dropout>& dropout_;
  Values dropout_words_;
  // P, and P times the derivative of the softcap or the score function. Both are negated where dropped.
  Tile weights_, slopes_;
};

// Rounds a wave's sums, times `factor`, and stores them. `row_address` is 0 for a row that does not exist.
void store_gradient(const Tile& sums, Value factor, DataType dtype, const Channels& channels,
                    const std::function<Value(Value row)>& row_address);

}  // namespace attune::inline kernel_parts
