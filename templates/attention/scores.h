#pragma once

#include "templates/attention/coordinates.h"
#include "templates/attention/work.h"
#include "templates/function/tile_function.h"

namespace attune::inline kernel_parts {

// Whether making the scores takes a good part of a step's vector work.
bool has_costly_scores(const Problem& problem);

// Whether there is more than scaling to do.
bool changes_scores(const Problem& problem);

// Turns a wave's products of Q and K into scores: scaled, capped or put through the score function, and with
// ALiBi and the bias added.
//
// If there is only scaling to do, it is left to the softmax, whose exponent has a multiplication to spare.
// That works only for a positive factor, so Mask multiplies the products by the scale's sign.
class Scores {
 public:
  // `first_row`, in the work item's tile, and `first_key`, in the sequence, are the wave's.
  Scores(const RowTile& work, const Coordinates& coordinates, Value first_row);
  Tile apply(const Tile& products, Value first_key) const;

  // Where the Problem changes its scores, `apply` takes these two steps.
  struct Modified {
    Tile scores;
    std::optional<Tile> slopes;  // Their derivatives by the scaled products, if asked for and not all 1.
  };
  Modified scaled_and_modified(const Tile& products, Value first_key, bool with_slopes) const;
  Tile with_terms(Tile scores, Value first_key) const;

  // For each of the lane's queries, the factor that `apply` leaves out, as a magnitude and a sign of 1, -1 or
  // 0. The magnitude is never 0, whose product with -inf would be NaN.
  const Values& magnitudes() const { return magnitudes_; }
  const Values& signs() const { return signs_; }

  // Whether a hidden score's slope may be infinite or NaN, though its product is finite.
  bool has_unbounded_slopes() const { return function_ && !function_->has_bounded_slope(); }

 private:
  void add_alibi(Tile& scores, Value first_key) const;
  void add_bias(Tile& scores, Value first_key) const;

  RowTile work_;
  Coordinates where_;
  std::vector<Row> rows_;
  Values scales_, magnitudes_, signs_, slopes_;
  std::optional<TileFunction> function_;  // The softcap is one too.
  std::optional<Value> needs_series_;
};

}  // namespace attune::inline kernel_parts
