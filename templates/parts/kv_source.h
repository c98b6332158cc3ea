// Where a block's K and V rows are in global memory, packed or paged.
#pragma once

#include <vector>

#include "templates/parts/arguments.h"
#include "templates/parts/layout.h"
#include "templates/parts/work.h"

namespace attune {

enum class Operand { kKeys, kValues };

// One row that a lane copies. Its first chunk is at base + offset_bytes.
//
// Dead slots and unused table entries may hold anything, so nothing past the work's last key is read. In a
// gathered copy that key stands in for the rows after it. Otherwise they lie beyond `live_bytes`.
struct KvRow {
  Value base;          // i64. The same in all lanes, unless the copy is gathered.
  Value offset_bytes;  // i32
  Value live_bytes;    // i32, the same in all lanes. Not for gathered copies.
};

class KvSource {
 public:
  // `first_key` is the wave's first in each block, or the lane's if the copy is gathered. The work must have
  // keys.
  KvSource(const Variant& variant, const Work& work, const CopyPlan& plan, Value first_key);

  // The page ids that `rows` needs. It is a step of its own, so that a pipeline can take it early. Any block
  // may be named, past the work's range too.
  Values look_up(Value block) const;

  // In the order of CopyPlan::row_offset.
  std::vector<KvRow> rows(Operand operand, Value block, const Values& pages) const;

 private:
  // The keys that each need an address of their own: the first of each span, or all of the lane's.
  Values leading_keys(Value block) const;
  Value readable(Value key) const;
  Value page_size() const;

  Problem problem_;
  int keys_per_block_;
  Work work_;
  CopyPlan plan_;
  Value first_key_;
};

}  // namespace attune
