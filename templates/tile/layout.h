// Where each element of a tile is: in which lane and register, and at which byte of shared memory.
//
// These are pure functions. `Int` is ir::Value when a kernel is built, and int in the tests.
#pragma once

#include <algorithm>

#include "core/arch.h"

// The kernels' parts have a namespace of their own, because the tuner has a Row too.
namespace attune::inline kernel_parts {

// A chunk is the part of a row that a lane moves at a time. Of a 16-bit type, it is the widest access.
inline constexpr int kChunkElements = 8;
inline constexpr int kChunkBytes = 16;

// How a wave's lanes hold a matrix. A few lanes share each row and divide its columns, a run at a time. If
// the matrix has more rows than the lanes cover at once, each lane holds several: its "lane rows".
struct MatrixLayout {
  int rows_at_once;
  int lanes_per_row;
  int run;            // Neighbouring columns that a lane holds.
  int lane_stride;    // The distance between two lanes that share a row.
  int sum_width = 1;  // Elements of a sum that one matrix instruction needs in consecutive registers.

  template <class Int>
  Int row(const Int& lane, int lane_row) const {
    return (lane_stride == 1 ? lane / lanes_per_row : lane % rows_at_once) + lane_row * rows_at_once;
  }

  template <class Int>
  Int lane_in_row(const Int& lane) const {
    return lane_stride == 1 ? lane % lanes_per_row : lane / rows_at_once;
  }

  // A lane's element is in column first_column(lane) + column_offset(element).
  template <class Int>
  Int first_column(const Int& lane) const {
    return lane_in_row(lane) * run;
  }
  template <class Int>
  Int column_offset(const Int& element) const {
    return element / run * run * lanes_per_row + element % run;
  }

  // A row's lanes take turns to read or write `at_once` of their elements, side by side in memory. This gives
  // the column that each place there holds.
  template <class Int>
  Int column_at(const Int& place, int at_once) const {
    const Int turn = place / at_once;
    return turn % lanes_per_row * run + column_offset(turn / lanes_per_row * at_once + place % at_once);
  }

  // A sum that becomes a left operand gives each instruction two runs from every lane. This permutes the
  // columns so that those two lie side by side, and the right operand can be read to match in one access.
  // It only moves bits of `column`, so it can be applied to the terms of a sum that does not carry.
  template <class Int>
  Int paired(const Int& column) const {
    const int depth = 2 * run * lanes_per_row;
    return column / depth * depth + column / run % lanes_per_row * (2 * run) +
           column % depth / (depth / 2) * run + column % run;
  }

  MatrixLayout with_run(int new_run) const { return {rows_at_once, lanes_per_row, new_run, lane_stride}; }
  bool operator==(const MatrixLayout&) const = default;
};

// A tile in shared memory, cut into panels of `panel_bytes` of each row. Within a panel, pieces of
// `piece_bytes` change places by XOR with bits of the row, so that a column of them falls in different banks.
// The sizes of panels and pieces are powers of two.
struct SharedLayout {
  int rows;
  int row_bytes;
  int panel_bytes;
  int piece_bytes;
  int bank_bytes;  // All banks together.
  // Whether each 8 rows are permuted too. In a transposing write neighbouring lanes are 8 rows apart, and
  // would otherwise meet in one bank.
  bool shuffles_rows = false;
  // Neighbouring rows' patterns are this many pieces apart. A tile can then be read free of conflicts both a
  // piece from each of many rows, and that many pieces from each of a few.
  int pieces_together = 1;
  // The patterns within such a group change this many times less often. It suits reads that skip some rows.
  int spread = 1;

  int bytes() const { return rows * row_bytes; }
  int panel_stride_bytes() const { return rows * panel_bytes; }

  template <class Int>
  Int offset(const Int& row, const Int& byte) const {
    const Int place = shuffles_rows ? row ^ row / kChunkElements % kChunkElements : row;
    const Int line = place / std::max(bank_bytes / panel_bytes, 1);
    const int groups = panel_bytes / piece_bytes / pieces_together;
    const Int pattern = line % groups * pieces_together + line / (groups * spread) % pieces_together;
    return byte / panel_bytes * panel_stride_bytes() + place * panel_bytes +
           ((byte % panel_bytes) ^ (pattern * piece_bytes));
  }

  // offset(row + more_rows, byte + more_bytes) from offset(row, byte), where neither sum carries a bit. Most
  // of the step becomes the instruction's immediate, so an unrolled loop needs only a few address registers.
  // `from` may include a base that is a multiple of 8 rows of a panel.
  template <class Int>
  Int advance(const Int& from, int more_rows, int more_bytes) const {
    const int step = offset(more_rows, more_bytes);
    const int shuffled = panel_bytes * (shuffles_rows ? kChunkElements : 1);
    return (from ^ (step % shuffled)) + step / shuffled * shuffled;
  }
};

// How a wave copies its share of a block: `rows` neighbouring rows, a chunk for each lane at a time. The rows
// fall into spans that never cross a page, so one address that all lanes share serves each span. Where pages
// are too small for that, the copy is gathered: each lane looks up each of its rows.
struct CopyPlan {
  int lanes;
  int lanes_per_row;
  int rows;
  int span;
  bool gathered;
  bool transposing;       // A lane's rows within a span are neighbours, so it can write them as a column.
  int rows_together = 1;  // Of a lane's gathered rows, this many share a lookup and an interleaved load.

  int rows_at_once() const { return lanes / lanes_per_row; }
  int rows_per_lane() const { return rows / rows_at_once(); }
  int rows_per_span() const { return span / rows_at_once(); }
  int columns_at_once() const { return lanes_per_row * kChunkElements; }

  // The lane's row number `index` is first_row(lane) + row_offset(index).
  template <class Int>
  Int first_row(const Int& lane) const {
    return lane / lanes_per_row * (transposing ? rows_per_span() : 1);
  }
  int row_offset(int index) const {
    return index / rows_per_span() * span + index % rows_per_span() * (transposing ? 1 : rows_at_once());
  }

  template <class Int>
  Int first_column(const Int& lane) const {
    return lane % lanes_per_row * kChunkElements;
  }

  // The lane's column in the copy that begins at `first`. Lanes past a row's end repeat its last chunk.
  template <class Int>
  Int column(const Int& lane, int first, int row_columns) const {
    using std::min;
    const Int own = first_column(lane) + first;
    return first + columns_at_once() <= row_columns ? own : min(own, row_columns - kChunkElements);
  }
};

}  // namespace attune::inline kernel_parts
