#pragma once

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// Stages of shared memory that the copying warpgroup fills and the computing waves drain, in order. Each has
// a `full` and an `empty` mbarrier. Every thread, copying or computing, keeps its own place in the ring.
class Ring {
 public:
  static constexpr int kBarrierBytesPerStage = 16;

  Ring(Builder& b, int stages, int first_offset, int stage_bytes, int barriers_offset);

  // One thread calls this, before a barrier of the whole workgroup.
  void initialize(int writing_threads, int reading_threads) const;

  // The offset of the current stage.
  Value offset() const;
  Value stage() const { return stage_.get(); }
  int end_offset() const { return first_offset_ + stages_ * stage_bytes_; }

  void wait_until_empty() const;
  // Marks the stage full once this thread's copies have landed, and moves on.
  void publish();
  // The same after ordinary stores.
  void publish_stores();
  // The same without moving on.
  void announce() const;

  void wait_until_full() const;
  // Marks the stage empty as far as this thread is concerned, and moves on.
  void release();
  // Only moves on: after `announce`, or to leave the release to another Ring over the same stages.
  void advance();

 private:
  enum class State { kFull, kEmpty };
  Value barrier(Value stage, State state) const;
  void wait(State state, Value parity) const;
  void arrive(State state) const;

  Builder& b_;
  int stages_;
  int first_offset_;
  int stage_bytes_;
  int barriers_offset_;
  Var stage_;
  Var lap_parity_;
};

// An offset in shared memory as PTX instructions take it.
inline Value shared_address(Value offset, ir::Site site = ir::Site::current()) {
  return offset.builder().shared_pointer(offset, site).bits_as(ir::kI32, site);
}

}  // namespace attune::inline kernel_parts
