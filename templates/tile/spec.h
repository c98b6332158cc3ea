// What a kernel asks of its target, as plain numbers.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <vector>

#include "core/arch.h"
#include "core/data_type.h"
#include "core/kv_record.h"

namespace attune::inline kernel_parts {

// Picks for the chip's target. A new Family gets a parameter here, so that every caller must choose for it.
template <class T>
constexpr T by_family(Arch arch, T cdna, T hopper) {
  switch (traits(arch).family) {
    case Family::kCdna: return cdna;
    case Family::kHopper: return hopper;
  }
  std::abort();
}

// A matrix whose rows stay for a whole sweep, as the left operand of products. Left in shared memory, they
// are freed by the extra step that a lag adds, or with no lag at the sweep's end.
struct HeldSpec {
  DataType type;             // In global memory: the products' type, or on Hopper fp8 that is widened to it.
  int columns;               // In global memory; a multiple of kChunkElements.
  int padded_columns;        // In the products; a multiple of 32. The padding is zeros.
  bool in_registers = true;  // Whether they have room. Plan::in_registers says where it is.
};

// A matrix whose rows pass through shared memory, a block at a time.
struct StreamSpec {
  DataType type;  // In global memory. fp8 is widened on the way if the products are 16-bit.
  int columns;
  int padded_columns;           // The padding repeats the last chunk, so it is finite if the row is.
  bool waves_own_rows = false;  // Wave i reads only the i-th equal share of a block's rows.
  // Whether any product sums over its rows. If Plan::transposes it for that, no product can sum over its
  // columns, and a matrix that is summed both ways needs two streams.
  bool sums_over_rows = false;
  int lag = 0;               // With 1, a step reads the block of the step before. The first stream has 0.
  bool interleaved = false;  // In global memory, 16 bytes hold one column of neighbouring rows.
  // With wgmma, the products over its rows stay in its fp8, though the others are widened. It is the last
  // stream.
  bool stays_narrow = false;
  // With Hopper's plain copies, the last stream may be the first one's matrix from this column on.
  int first_column = 0;
  bool freed_late = false;      // A hint for such a stream: fetch it into L2 when the first is copied.
  std::optional<int> repeats;   // The earlier stream that is the same matrix. One load serves both.
  bool sums_both_ways = false;  // A hint, which sum_both_ways sets.
  // If not 0, a row lies in global memory in pieces of this size, that far apart. Between them are the pieces
  // of the other rows that a wave's lanes cover at once, and these groups of rows follow one another. Blocks
  // are whole.
  int piece_bytes = 0, piece_stride_bytes = 0;

  // From a row's address to its byte number `byte`.
  template <class Int>
  Int offset_bytes(const Int& byte) const {
    return piece_bytes == 0 ? byte : byte / piece_bytes * piece_stride_bytes + byte % piece_bytes;
  }
};

struct TargetSpec {
  Arch arch;
  DataType type;  // Of the products' operands.
  int waves;      // Those that compute.
  int rows;       // Of the workgroup's products. Wave i has share i % (rows / rows_per_wave) of them.
  int rows_per_wave;
  int matrix_rows;  // Of one matrix instruction.
  int block_rows;
  int stages;            // Blocks of each stream that shared memory holds.
  bool stagger = false;  // Groups of waves alternate at the matrix unit. It needs a stream with a lag.

  std::vector<StreamSpec> streams;
  std::vector<HeldSpec> held;
  int row_values = 0;  // Floats that come with each row of the streams. It needs plain copies, and no pages.

  int page_rows = 0;  // A page of the streams begins only at a multiple of this row. 0 if there are no pages.
  bool hides_rows = false;             // Whether the source has an `is_kept`.
  KvRecord record = KvRecord::kPlain;  // What the streams' rows are. Records need page_rows = 1.

  // No block is stored transposed, which saves the second copy of one that is summed both ways.
  bool keeps_rows = false;

  // Promises that save barriers or shared memory.
  bool one_stream_at_a_time = false;  // The products on one stream's block all come before the next stream's.
  bool streams_within_first = false;  // Each later stream is the first columns of the first stream.

  // Hints, which change only speed.
  bool prefetches_held = false;    // Fetch the next sweep's held rows during this one, if there is room.
  bool heavy_vector_work = false;  // The arithmetic between the products takes about as long as they do.
  // With no lag, a step's copies go between its MFMAs, and each product's reads begin during the one before.
  // So a block's Operand must be made before the product before it finishes.
  bool spreads_copies = false;
  // These are the Schedule's keys of the same names.
  bool direct_loads = false, interleaves = true, priorities = true, evicts_first = false;
  int read_ahead = 0, workgroups_per_unit = 0;

  bool has_transposing_reads() const {
    return is_fp8(type) ? traits(arch).transposing_fp8_reads : traits(arch).transposing_reads;
  }
  // Whether a product that sums over a block's rows reads them a word at a time, for want of a better way.
  // Its columns are then in an order of their own: see Target::in_order.
  bool gathers_columns() const { return keeps_rows && !has_transposing_reads(); }
  DataType type_of(int stream) const { return streams[stream].stays_narrow ? streams[stream].type : type; }
  // That of a tile, once it is an operand.
  DataType tile_type() const { return streams.back().stays_narrow ? streams.back().type : type; }
  int lag() const { return std::ranges::max(streams, {}, &StreamSpec::lag).lag; }
  bool waves_share_blocks() const { return !std::ranges::all_of(streams, &StreamSpec::waves_own_rows); }
};

}  // namespace attune::inline kernel_parts
