#pragma once

#include "templates/attention/coordinates.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {

// Sets a score to -inf, whatever it was, if its query does not see its key. It multiplies the others by their
// query's sign from Scores, if those are given.
class Mask {
 public:
  // `first_row`, in the work item's tile, and `first_key`, in the sequence, are the wave's.
  Mask(const RowTile& work, const Coordinates& coordinates, Value first_row, const Values& signs = {});
  // `is_full` is given if the Problem skips blocks.
  Tile apply(const Tile& scores, Value first_key, std::optional<Value> is_full) const;

 private:
  // Whether one of the lane's queries sees one of its keys, by their places alone. A lane has few rows and
  // many columns, so each row gets a range, to which the columns are compared. `first_key` is the lane's.
  using InRange = std::function<Value(int query, int key)>;
  InRange by_query(Value first_key) const;
  InRange by_key(Value first_key) const;

  // For each of the lane's queries, a bit for each of the wave's keys that the key mask, the tree mask and
  // the token list keep, 32 to a word. With none of those there are no words.
  std::vector<Values> kept_bits(Value first_key) const;
  Values listed_bits(Value first_key) const;
  Value tree_word(int query, Value first_key) const;

  RowTile work_;
  Coordinates where_;
  Value first_row_;
  Values signs_;
  Range<Value> seen_by_all_;  // Of the wave's queries. It is empty if one has a sign other than 1.
  std::vector<Row> rows_;
};

}  // namespace attune::inline kernel_parts
