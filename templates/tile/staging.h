// Moves the streams from global into shared memory through registers, where they can be widened, transposed
// and cleared. CDNA does so unless it sends a stream directly, and Hopper where a plain copy will not do.
//
// At any time the registers hold, or wait for, one block of each stream. Page ids are read a block earlier.
#pragma once

#include "templates/tile/plan.h"
#include "templates/tile/row_addresses.h"

namespace attune::inline kernel_parts {

class Staging {
 public:
  // Starts the loads of the sweep's first block, and looks up the second. `wave` counts among
  // those that copy. With `blank_lagging`, a stream that lags starts with zeros instead.
  Staging(const TargetSpec& spec, const Plan& plan, const Sweep& sweep, Value wave, bool blank_lagging);

  // Writes what the stream's last `load` brought.
  void write(int stream, Value tile_offset) const;
  // Starts the loads of the next block, which is `next`, or with a lag of 1 of the one before it. A stream
  // that another repeats is loaded with that one. Both this and `send` start all of the block's loads, or
  // half 0 or 1 of them.
  void load(int stream, Value next, int lag = 0, std::optional<int> half = {});
  // In place of both, for a stream that Plan::sends_directly, whose first block is not loaded before this.
  // Returns how many loads the whole block has.
  int send(int stream, Value tile_offset, Value next, int lag = 0, std::optional<int> half = {}) const;

  // A step begins with `move_on`, which makes the block that was last looked up the next. At any time after
  // that it calls `look_up(next + 1)`.
  void move_on();
  // With Plan::lookup_bytes it must follow a wait for the loads up to the `look_up` before.
  void look_up(Value block);

 private:
  Value lookup_offset(int index) const;
  void send_lookups(Value block) const;
  Values fetch(int stream, Value block, const Values& pages) const;
  Values fetch_records(int stream, Value block, const Values& pages) const;
  // As chunks[row][column], for the lane's rows, in the type of the products.
  Registers chunks(int stream) const;
  Values record_chunks(std::span<const Value> loaded) const;
  void write_transposed(const SharedLayout& tile, Value tile_offset, const Registers& chunks) const;

  Builder& b_;
  const TargetSpec& spec_;
  const Plan& plan_;
  RowSource source_;
  Value first_row_;
  RowAddresses addresses_;
  Vars pages_, pages_before_;  // Of the next block, and of the one before it.
  Vars looked_up_;
  std::vector<Vars> loaded_, liveness_;  // For each stream.
};

}  // namespace attune::inline kernel_parts
