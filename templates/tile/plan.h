// What a target makes of a spec: its layouts, its copies, and its share of the chip. All of it is plain
// arithmetic, which the legality rule and the tests use as the kernels do.
#pragma once

#include <algorithm>
#include <vector>

#include "templates/tile/layout.h"
#include "templates/tile/spec.h"

namespace attune::inline kernel_parts {

// Hopper's wgmma takes this many waves, and this many rows.
inline constexpr int kWarpgroupWaves = 4, kWgmmaRows = 64;
// For each lane of a SIMD, on CDNA and Hopper alike. They are handed out in eights.
inline constexpr int kRegisterFile = 512;

// Of every product's sum. On each target a sum, once rounded, is a left operand without leaving its lanes.
constexpr MatrixLayout sum_layout(Arch arch, int matrix_rows) {
  const int lanes_per_row = 64 / matrix_rows;
  return by_family(arch,
                   MatrixLayout{matrix_rows, lanes_per_row, 4, matrix_rows, matrix_rows / lanes_per_row},
                   MatrixLayout{.rows_at_once = 8, .lanes_per_row = 4, .run = 2, .lane_stride = 1});
}

struct Plan {
  MatrixLayout layout;               // The sum_layout.
  std::vector<SharedLayout> held;    // Empty where they go straight into registers.
  std::vector<SharedLayout> blocks;  // For each stream, transposed where the copy transposes it.
  // On Hopper, where each stream's block arrives before it is converted, if it does. These follow the stages.
  std::vector<SharedLayout> arrivals;
  bool through_registers;
  CopyPlan copy;
  bool pairs_runs = false;  // Whether the columns of a transposed block are MatrixLayout::paired.
  // Whether all streams have one place. On CDNA they use it one after another, and on Hopper the later ones
  // are read out of the first.
  bool overlaid = false;
  bool idle_between_products = false;  // Whether the kernel may use that place between two streams' products.
  int held_stages = 1;
  int value_bytes = 0;     // For each stage, where the rows' values pass through shared memory.
  bool loads_held = true;  // Whether a held matrix moves on from shared memory to registers that have room.
  int direct_bytes = 0;    // With direct loads, what a lane moves at a time.
  int lookup_bytes =
      0;  // With direct loads that are gathered, for the page ids on their way. They come last.

  bool in_registers(const HeldSpec& matrix) const {
    return held.empty() || (loads_held && matrix.in_registers);
  }
  bool transposes(const StreamSpec& stream) const {
    return stream.sums_over_rows && (copy.transposing || stream.stays_narrow);
  }
  // Whether the stream skips the registers that others pass through.
  bool sends_directly(const StreamSpec& stream) const { return direct_bytes > 0 && !transposes(stream); }
  // The column of a transposed block that holds one of the stream's rows.
  template <class Int>
  Int column_of(const Int& row) const {
    return pairs_runs ? layout.paired(row) : row;
  }

  int held_bytes() const;
  int stage_bytes() const;
  int arrival_bytes() const;
  // The tiles begin at offset 0. A kernel may use what follows them.
  int tile_bytes(int stages) const {
    return held_stages * held_bytes() + stages * (stage_bytes() + value_bytes) + arrival_bytes() +
           lookup_bytes;
  }
};

Plan make_plan(const TargetSpec& spec);

// Lets products sum over the rows of a stream that others sum over the columns of. Returns the stream that
// they must read: the same one, or a new last one where the target stores a block transposed for that.
int sum_both_ways(TargetSpec& spec, int stream);

// Whether it may have `keeps_rows`, for products that take that many of a block's columns.
bool can_keep_rows(const TargetSpec& spec, int columns);
// That of Target::in_order's result.
MatrixLayout ordered_layout(const TargetSpec& spec);

// What a kernel needs, as it estimates.
struct Demand {
  int shared_bytes;        // The plan's tiles and the kernel's own.
  int registers;           // For the tiles that a computing thread holds throughout a sweep.
  int cold_registers = 0;  // More of them, which its loop seldom touches.
  bool wide_sums = false;  // Whether one matrix instruction may have to hold a sum of over 128 columns.
};

// What it then takes of a compute unit, with the target's own needs added.
struct Occupancy {
  int threads;
  int shared_bytes;
  int registers;  // An estimate for each thread that computes. Only the compiler knows.
  int workgroups_per_unit;
  int register_budget;  // What such a thread may have, with that many workgroups on a compute unit.
  // On Hopper, what a thread that only copies has instead; 0 if the two kinds keep equal shares.
  int copy_registers = 0;
  int copy_shortfall = 0;   // By how many registers such a thread's estimate exceeds what it has.
  int fragments_ahead = 0;  // On CDNA, how many operands may be on their way from LDS.

  int shortfall() const { return std::max({registers - register_budget, copy_shortfall, 0}); }
};

Occupancy occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand);

// For the targets' own plans.
SharedLayout swizzled(const TargetSpec& spec, int rows, int columns, int piece_bytes);
bool must_transpose(const TargetSpec& spec);
CopyPlan plan_copy(const TargetSpec& spec, int copying_waves, int most_lanes_per_row);
int staging_registers(const TargetSpec& spec, const Plan& plan);

}  // namespace attune::inline kernel_parts
