// Moves the streams from global into shared memory through registers, where they can be widened, transposed
// and cleared. CDNA always does so, and Hopper where a plain copy will not do.
//
// At any time the registers hold, or wait for, one block of each stream. Page ids are read a block earlier.
#pragma once

#include "templates/tile/plan.h"
#include "templates/tile/row_addresses.h"

namespace attune::inline kernel_parts {

class Staging {
 public:
  // Starts the loads of the sweep's first block; the one after that is then the next. `wave` counts among
  // those that copy. With `blank_lagging`, a stream that lags starts with zeros instead.
  Staging(const TargetSpec& spec, const Plan& plan, const Sweep& sweep, Value wave, bool blank_lagging);

  // Writes what the stream's last `load` brought.
  void write(int stream, Value tile_offset) const;
  // Starts the loads of the next block, which is `next`, or with a lag of 1 of the one before it.
  void load(int stream, Value next, int lag = 0);

  // Once all streams are loaded, `move_on(look_up(next + 1))` makes the block after it the next.
  Values look_up(Value block) const { return addresses_.look_up(block); }
  void move_on(const Values& pages);

 private:
  Values fetch(int stream, Value block, const Values& pages) const;
  // As chunks[row][column], for the lane's rows, in the type of the products.
  Registers chunks(int stream) const;
  void write_transposed(const SharedLayout& tile, Value tile_offset, const Registers& chunks) const;

  Builder& b_;
  const TargetSpec& spec_;
  const Plan& plan_;
  RowSource source_;
  Value first_row_;
  RowAddresses addresses_;
  std::vector<Vars> pages_;              // Of the block before the next, and of the next.
  std::vector<Vars> loaded_, liveness_;  // For each stream.
};

}  // namespace attune::inline kernel_parts
