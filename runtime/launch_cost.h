// Guesses how long a forward kernel takes on a grid, from its geometry alone. It tells a plan which tile and
// how many splits fill the chip best on a Shape that was not tuned, and is never shown or stored as a time.
#pragma once

#include "core/kernel.h"
#include "core/shape.h"

namespace attune {

// Invariant kernels split only at segments, and the backward pass not by keys.
inline bool has_launch_cost(const Problem& problem) { return !problem.backward() && !problem.invariant(); }

// For 16-bit heads of size 128.
struct LaunchRates {
  double launch_us;
  double terabytes_per_second;
  // If memory keeps up: one decode workgroup with blocks of 128 keys, and all those of a compute unit.
  double decode_start_us, decode_ns_per_key, decode_ns_per_key_and_unit;
  // A prefill workgroup's start and its time for a key are linear in its rows. Those on one compute unit
  // share its speed, and however few their rows, a key takes some least time.
  double start_us, start_us_per_row, ns_per_key, ns_per_key_and_row, least_ns_per_key;
  // What splitting adds: at all, for each split, and for each round of the chip's units.
  double combine_us, us_per_split, us_per_round;
};

const LaunchRates& launch_rates(Arch arch);

// Every sequence is taken to have the Shape's full lengths.
double launch_cost_us(const Kernel& kernel, const Shape& shape, int splits, int compute_units,
                      const LaunchRates& rates);

struct LaunchCost {
  int splits = 1;
  double time_us = 0;
};

// The split count that seems fastest.
LaunchCost cheapest_launch(const Kernel& kernel, const Shape& shape, int compute_units);

}  // namespace attune
