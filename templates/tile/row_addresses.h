#pragma once

#include <vector>

#include "templates/tile/spec.h"
#include "templates/tile/sweep.h"

namespace attune::inline kernel_parts {

// One row that a lane copies. It begins at base + offset_bytes.
struct RowAddress {
  Value base;          // i64. The same in all lanes, unless the copy is gathered.
  Value offset_bytes;  // i32
  Value live_bytes;    // i32, the same in all lanes. Only for `bounded` loads.
};

// Applies a CopyPlan to a sweep's source: the addresses of the rows that each lane of one wave copies.
//
// A row that must not be read is replaced by one that may, or lies beyond `live_bytes`. Only a copy with
// rows_together reads past the source's end, within the last page.
class RowAddresses {
 public:
  // `first_row` is the wave's first in each block.
  RowAddresses(const Sweep& sweep, const CopyPlan& plan, Value first_row)
      : blocks_(sweep.blocks), source_(sweep.source), plan_(plan), first_row_(first_row) {}

  // Whether rows must be read by loads that give zeros beyond a bound.
  bool bounded() const { return traits(first_row_.builder().arch()).bounded_loads && !plan_.gathered; }

  // Loads a block's page ids. It is a step of its own, so that a pipeline can take it early.
  Values look_up(Value block) const;
  Values page_entries(Value block) const;  // The addresses that it loads them from.
  // Holds them to the pool, which waits for that load.
  Values in_pool(Values pages) const;
  // In the order of CopyPlan::row_offset. `pages` are from in_pool.
  std::vector<RowAddress> rows(int stream, int row_bytes, Value block, const Values& pages) const;
  // For a gathered copy: `find` of each of the lane's rows, and its page.
  Values of_rows(const std::function<Value(Value row, Value page)>& find, Value block,
                 const Values& pages) const;
  // For each row, an i32 that is 0 if it may hold anything. The list is empty where no row can.
  Values liveness(Value block) const;

 private:
  std::vector<RowAddress> rows_of(const RowTensor& tensor, int row_bytes, Value block,
                                  const Values& pages) const;
  // A leader is a row that needs an address of its own. The rows after it are reached by their stride.
  Values leaders(Value block) const;
  int rows_per_leader() const { return plan_.gathered ? plan_.rows_together : plan_.rows_per_span(); }
  Value row_after_leader(int index) const;
  Value readable(Value leader) const;
  Value live_rows(Value leader) const;

  BlockList blocks_;
  RowSource source_;
  CopyPlan plan_;
  Value first_row_;
};

}  // namespace attune::inline kernel_parts
