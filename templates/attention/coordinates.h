#pragma once

#include "templates/tile/layout.h"

namespace attune::inline kernel_parts {

// Which query and key each of a lane's scores belongs to, in a wave's tile of Q K^T or of K Q^T. Either way a
// lane holds every pair of some queries and some keys, so a feature loops over those and need not know which.
struct Coordinates {
  MatrixLayout layout;
  int queries, keys;  // Of the tile.
  bool keys_are_rows = false;

  int lane_queries() const { return queries / (keys_are_rows ? layout.lanes_per_row : layout.rows_at_once); }
  int lane_keys() const { return keys / (keys_are_rows ? layout.rows_at_once : layout.lanes_per_row); }

  // The place in the tile of the lane's query number `index`.
  template <class Int>
  Int query(const Int& lane, int index) const {
    return keys_are_rows ? layout.first_column(lane) + layout.column_offset(index) : layout.row(lane, index);
  }

  // That of its key number `index` is first_key(lane) + key_offset(index). The first term is below 32, and
  // shares no bit with the second.
  template <class Int>
  Int first_key(const Int& lane) const {
    return keys_are_rows ? layout.row(lane, 0) : layout.first_column(lane);
  }
  int key_offset(int index) const {
    return keys_are_rows ? index * layout.rows_at_once : layout.column_offset(index);
  }

  // Visits each query and key, a column at a time. A lane has few rows, so what is made for a column is soon
  // done with.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int column = 0; column < (keys_are_rows ? lane_queries() : lane_keys()); ++column) {
      for (int row = 0; row < (keys_are_rows ? lane_keys() : lane_queries()); ++row)
        keys_are_rows ? visit(column, row) : visit(row, column);
    }
  }

  template <class Scores>
  auto& at(Scores& scores, int query, int key) const {
    return keys_are_rows ? scores[key][query] : scores[query][key];
  }
};

}  // namespace attune::inline kernel_parts
