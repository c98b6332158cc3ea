// A sweep is one pass over a list of blocks. This says where its rows are in global memory.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// The blocks from `begin` to before `end`, of which there is at least one.
struct BlockList {
  Value begin, end;
  // A multiple of the block's size. Pipelines run ahead, so they also ask for blocks past the end.
  std::function<Value(Value block)> first_row;
  // Optional, for streams with no pages that go through several matrices: the one that holds a block.
  std::function<Value(Value block)> matrix;
};

// One stream's rows.
struct RowTensor {
  Value stride_bytes;  // i32, between the rows of a page.
  // `page` is from RowSource::page_entry or BlockList::matrix, if there is either.
  std::function<Value(Value row, Value page)> address;
  std::optional<Value> end;  // Where it is shorter than the source.
};

// The rows of all the streams. They have one numbering and one page table, so each lookup serves them all.
//
// A row that must not be read arrives as zeros, or as a copy of one that may be. So it is finite, but the
// kernel must still keep it out of its results.
struct RowSource {
  Value end;  // No row from here on is read.
  std::function<RowTensor(int stream)> tensor;

  // The rest are optional. This one gives the address of the i32 id of the page that holds a row.
  std::function<Value(Value row)> page_entry;
  Value last_page;  // It goes with page_entry, and stands in for any id outside the pool.
  // The row itself, or another if it lies in a gap that must not be read.
  std::function<Value(Value row)> past_gap;
  // An i32 that is 0 if the row may hold anything. A stream that sums over rows gets zeros in its place.
  std::function<Value(Value row)> is_kept;
  // From a row's address to one of its columns, if they are not contiguous. It needs an interleaved stream.
  std::function<Value(int stream, Value column)> column_offset_bytes;
  // For records: the address of a row's scales; and where the chip's fp8 is FNUZ, whether the row's is not.
  std::function<Value(Value row, Value page)> record_scales, is_ocp;
  // The address of a row's TargetSpec::row_values, side by side. Any row is asked for, past either end too.
  std::function<Value(Value row, Value matrix)> values_of;
};

struct Sweep {
  BlockList blocks;
  RowSource source;
  // For each held matrix, the address of a row, which is below TargetSpec::rows.
  std::vector<std::function<Value(Value row)>> held;
  // No result of the held rows from here on is used. A target may make those zeros, to save power.
  std::optional<Value> used_rows;
};

}  // namespace attune::inline kernel_parts
