// What each target makes of a variant: its tiles in shared memory, its copies, and what it needs of the chip.
// All of it is plain arithmetic, which the legality rule and the tests use as the kernels do.
#pragma once

#include "templates/parts/layout.h"
#include "templates/variant.h"

namespace attune {

// Hopper has one warpgroup that only copies, ahead of those that compute.
inline constexpr int kWarpgroupWaves = 4;

struct StagePlan {
  SharedTile queries;  // Hopper only; it has no rows on AMD.
  SharedTile keys;
  SharedTile values;  // On gfx942 its rows are channels, and its columns keys.
  CopyPlan copy;
  int query_stages = 1;  // With 2, the next tile's Q arrives while the products still read this one's.
};

StagePlan plan_stages(const Variant& variant);

// The bytes of Hopper's barriers, which follow the tiles: a full and an empty one for each stage of K and V,
// and for up to two of Q.
constexpr int barrier_bytes(int stages) { return (2 * stages + 2) * 2 * 8; }

// Whether Hopper holds Q in registers. Otherwise the products read it from shared memory.
bool queries_in_registers(const Variant& variant);

struct Footprint {
  int threads;
  int shared_bytes;
  int registers;  // An estimate for each thread that computes. Only the compiler knows.
  int workgroups_per_unit;
  int register_budget;  // What such a thread may have, with that many workgroups on a compute unit.
  int copy_registers;   // What a thread that only copies keeps; 0 if it gives none away.
};

Footprint footprint(const Variant& variant);

}  // namespace attune
