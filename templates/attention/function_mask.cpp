#include "templates/attention/function_mask.h"

#include <cmath>
#include <map>
#include <numeric>

#include "generator/wave.h"
#include "templates/attention/block_map.h"
#include "templates/function/tile_function.h"

namespace attune::inline kernel_parts {
namespace {

// The block map's entry for each of a lane's scores. A wave's columns begin at a multiple of their number, so
// a whole run of them lies within one block.
class States {
 public:
  States(const RowTile& work, const Coordinates& where, Value first_row, Value first_key)
      : keys_are_rows_(where.keys_are_rows),
        run_((keys_are_rows_ ? std::gcd(where.queries, work.problem.block_queries)
                             : std::gcd(where.keys, work.problem.block_keys)) /
             where.layout.lanes_per_row) {
    const Value lane = lane_index(first_key.builder());
    where.for_each([&](int query, int key) {
      if (first_of_run(query, key) != std::pair(query, key)) return;
      const Row row = work.row(first_row + where.query(lane, query));
      states_[{query, key}] = block_state(work.problem, work.sequence, row.head, row.position,
                                          first_key + where.first_key(lane) + where.key_offset(key));
    });
  }

  Value is(BlockState state, int query, int key) const {
    return equal(states_.at(first_of_run(query, key)), static_cast<int>(state));
  }

  // In the whole wave.
  Value any_hidden() const {
    Value least = states_.begin()->second;
    for (const auto& [place, state] : states_) least = min(least, state);
    return any_lane(equal(least, static_cast<int>(BlockState::kHidden)));
  }

 private:
  std::pair<int, int> first_of_run(int query, int key) const {
    return keys_are_rows_ ? std::pair(query / run_ * run_, key) : std::pair(query, key / run_ * run_);
  }

  bool keys_are_rows_;
  int run_;  // Of a lane's columns.
  std::map<std::pair<int, int>, Value> states_;
};

}  // namespace

Tile masked_by_function(const RowTile& work, const Coordinates& where, Value first_row, Value first_key,
                        Tile scores) {
  const Problem& problem = work.problem;
  const auto keep_only = [&](const std::function<Value(int query, int key)>& is_kept) {
    where.for_each([&](int query, int key) {
      Value& score = where.at(scores, query, key);
      score = select(is_kept(query, key), score, -INFINITY);
    });
  };
  std::optional<States> states;
  if (problem.has_block_map()) states.emplace(work, where, first_row, first_key);
  if (problem.mask_mod) {
    TileFunction mask = TileFunction(problem.mask_mod.graph(), work, where, first_row).over(first_key);
    keep_only([&](int query, int key) {
      return states ? mask.value(query, key) | states->is(BlockState::kFull, query, key)
                    : mask.value(query, key);
    });
  }
  if (!states) return scores;
  // Only a tile that straddles the map's blocks has hidden ones.
  TileVar result(scores);
  Builder& b = first_key.builder();
  b.when(b.rarely(states->any_hidden()), [&] {
    keep_only([&](int query, int key) { return states->is(BlockState::kHidden, query, key) ^ 1; });
    result.set(scores);
  });
  return result.get();
}

}  // namespace attune::inline kernel_parts
