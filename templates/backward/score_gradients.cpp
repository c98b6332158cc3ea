#include "templates/backward/score_gradients.h"

#include <numbers>

#include "generator/wave.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {

Value row_stats_address(Value outer, Value token, Value head) {
  return step(HeadArray(outer.builder(), &BackwardArgs::row_stats).at(outer, head), token, sizeof(RowStats));
}

ScoreGradients::ScoreGradients(const RowTile& tile, const Coordinates& coordinates, Value first_row,
                               const std::optional<Dropout>& dropout)
    : problem_(tile.problem),
      where_(coordinates),
      scores_(tile, coordinates, first_row),
      mask_(tile, coordinates, first_row),
      dropout_(dropout),
      dropout_words_(dropout ? dropout->query_words(tile, first_row) : Values{}) {}

Tile ScoreGradients::mapped(Tile tile, const std::function<Value(Value, int, int)>& make) const {
  for (int query = 0; query < where_.lane_queries(); ++query) {
    for (int key = 0; key < where_.lane_keys(); ++key)
      where_.at(tile, query, key) = make(where_.at(tile, query, key), query, key);
  }
  return tile;
}

Tile ScoreGradients::weigh(const Tile& products, Value first_key, std::optional<Value> is_full,
                           const ByQuery& shifts) {
  Builder& b = first_key.builder();
  const bool changes = changes_scores(problem_);
  const Scores::Modified modified =
      changes ? scores_.scaled_and_modified(products, first_key, /*with_slopes=*/true) : Scores::Modified{};
  const Value scale_log2 = argument(b, &KernelArgs::scale) * std::numbers::log2e;
  // A bias may be near the largest float, so such a score loses LSE before it is multiplied.
  const Tile exponents = mapped(
      changes ? scores_.with_terms(modified.scores, first_key) : products, [&](Value score, int query, int) {
        const Value shift = shifts(query);
        return changes ? (score + shift) * std::numbers::log2e : fma(score, scale_log2, shift);
      });
  weights_ = mapped(mask_.apply(exponents, first_key, is_full),
                    [](Value exponent, int, int) { return exp2(exponent); });
  if (dropout_)
    weights_ =
        dropout_->apply(weights_, dropout_words_, first_key, [](Value weight) { return negate(weight); });
  slopes_ = weights_;
  if (modified.slopes) {
    slopes_ = mapped(weights_, [&](Value weight, int query, int key) {
      const Value slope = weight * where_.at(*modified.slopes, query, key);
      return problem_.key_mask || scores_.has_unbounded_slopes() ? select(equal(weight, 0), 0, slope) : slope;
    });
  }
  return dropout_ ? mapped(weights_, [](Value weight, int, int) { return select(weight < 0, 0, weight); })
                  : weights_;
}

Tile ScoreGradients::times(const Tile& weights, const Tile& d_weights, const ByQuery& deltas) const {
  const Value gain = dropout_ ? dropout_gain(d_weights[0][0].builder()) : Value();
  const Tile factors = mapped(d_weights, [&](Value d_weight, int query, int key) {
    const Value delta = deltas(query);
    if (!dropout_) return d_weight - delta;
    // A dropped weight has no gradient of its own, and its sign stands for that of -delta.
    // A score function's slope may have a sign too.
    return select(where_.at(problem_.score_mod ? weights_ : weights, query, key) < 0, delta,
                  fma(d_weight, gain, negate(delta)));
  });
  return mapped(factors, [&](Value factor, int query, int key) {
    const Value weight = where_.at(weights, query, key);
    // A hidden key's V may hold anything.
    return problem_.key_mask ? select(equal(weight, 0), 0, weight * factor) : weight * factor;
  });
}

void store_gradient(const Tile& sums, Value factor, DataType dtype, const Channels& channels,
                    const std::function<Value(Value row)>& row_address) {
  const Value lane = pin(lane_index(factor.builder()));
  for (int lane_row = 0; lane_row < sums.lane_rows(); ++lane_row) {
    Values values = sums[lane_row];
    // Adding 0 turns -0 into +0, so that no zero's sign depends on which blocks were skipped.
    for (Value& value : values) value = fma(value, factor, 0);
    store_pairs(row_address(sums.layout.row(lane, lane_row)), round_to_words(values, dtype), channels);
  }
}

}  // namespace attune::inline kernel_parts
