// A work list, as attention and combine read it. core/work_list.h describes it.
//
// The caller may give a list that is older than the lengths. So a piece only names a tile, whose sequence is
// read afresh, and whatever the list holds is kept within the call's room.
#pragma once

#include "core/work_list.h"
#include "templates/schedule/splits.h"

namespace attune::inline kernel_parts {

// A tile of one KV head's rows, and one split of it.
struct TileShare {
  Value sequence, head_kv, first_row, most_rows, split;
  Allotment allotment;  // On a grid, splits.h gives it instead.
};

Value has_list(Builder& b);
// The address of a record: 0 is the first piece's, and the folds follow the room for pieces.
Value list_record(Value index);

// How many neighbouring lanes of combine share the partial results of a listed tile's row.
Value combine_slices_log2(const Problem& problem, const Allotment& allotment);

// All lanes of a wave must be active, and give the same arguments.
class ListReader {
 public:
  explicit ListReader(Builder& b);

  // Each piece and each fold is an item for every KV head.
  Value items() const;
  Value fold_items() const;
  TileShare item(const Variant& variant, Value index) const;
  TileShare fold(const Variant& variant, Value index) const;

  // For one thread of a persistent workgroup, once after each item: the next item that no workgroup has.
  Value draw() const;

 private:
  TileShare share_at(const Variant& variant, Value record, Value head_kv) const;

  Builder& b_;
  ListHeader<Value> header_;
};

}  // namespace attune::inline kernel_parts
