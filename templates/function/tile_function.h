// A score or mask function over a wave's tile. Each value is made once for all the scores that share it, and
// a score gets the same bits in every tiling.
#pragma once

#include <map>
#include <tuple>

#include "templates/attention/coordinates.h"
#include "templates/attention/work.h"
#include "templates/function/traits.h"

namespace attune::inline kernel_parts {

// It remembers the values that it has built, so a copy serves each region. All lanes must be active.
class TileFunction {
 public:
  // `first_row`, in the work item's tile, is the wave's. `first_float`, if given, stands for the scalar f0.
  TileFunction(const expr::Graph& graph, const RowTile& work, const Coordinates& coordinates, Value first_row,
               std::optional<Value> first_float = {});

  // Builds now all that does not depend on the keys.
  void prepare();
  // Whether this call has a cap so large that a score function needs `with_series`, if any call can.
  std::optional<Value> needs_series();

  // The function for the wave's keys from `first_key` on. A score is a product times its query's scale.
  TileFunction over(Value first_key, const Tile& products = {}, const Values& scales = {},
                    bool with_series = false) const;

  // For the lane's query and key of those numbers. The second is the derivative by the score.
  Value value(int query, int key) { return value_of(root(), {query, key}); }
  Value slope(int query, int key);

  bool only_shifts_scores() const { return traits_.back().is_shifted_score; }
  // Whether the slope is finite, whatever a finite score is.
  bool has_bounded_slope() const;

 private:
  // Along the tile's columns, -1 - n stands for the lane's own_columns()[n].
  struct Place {
    int query, key;
  };
  using Key = std::tuple<int, int, int>;  // A node and a Place.

  int root() const { return static_cast<int>(graph_->size()) - 1; }
  bool varies_by_query(int number) const;
  bool varies_by_key(int number) const;

  Value value_of(int number, Place at);
  Value make(int number, Place at);
  Value spread(int number, Place at);
  Value leaf(const expr::Node& node, Place at);
  std::optional<Value> fused(int number, Place at);
  std::optional<Value> ramp(int number, Place at);
  std::optional<Value> by_power_of_two(const expr::Node& node, Place at);
  Value capped(const expr::Node& node, Place at);
  std::optional<Value> slope_of(int number, Place at);
  Value make_slope(int number, Place at);

  const expr::Graph* graph_;
  std::vector<NodeTraits> traits_;
  RowTile work_;
  Coordinates where_;
  Value first_row_, first_key_;
  std::optional<Value> first_float_;
  Tile products_;
  Values scales_;
  bool with_series_ = false;

  std::map<Key, Value> values_, slopes_;
  std::map<int, Row> rows_;
  std::map<int, Array> tensors_;
};

}  // namespace attune::inline kernel_parts
