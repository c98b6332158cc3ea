#include "templates/tile/hopper/ring.h"

namespace attune::inline kernel_parts {

Ring::Ring(Builder& b, int stages, int first_offset, int stage_bytes, int barriers_offset)
    : b_(b),
      stages_(stages),
      first_offset_(first_offset),
      stage_bytes_(stage_bytes),
      barriers_offset_(barriers_offset),
      stage_(b.i32(0)),
      lap_parity_(b.i32(0)) {}

void Ring::initialize(int writing_threads, int reading_threads) const {
  for (int stage = 0; stage < stages_; ++stage) {
    for (const auto& [state, arrivals] :
         {std::pair{State::kFull, writing_threads}, {State::kEmpty, reading_threads}}) {
      b_.assembly("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}", {},
                  {barrier(b_.i32(stage), state), b_.i32(arrivals)});
    }
  }
}

Value Ring::offset() const { return stage_.get() * stage_bytes_ + first_offset_; }

// A new barrier counts as having completed the phase before its first, so the first lap does not wait.
void Ring::wait_until_empty() const { wait(State::kEmpty, lap_parity_.get() ^ 1); }

void Ring::publish() {
  b_.assembly("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];", "r,~{memory}", {},
              {barrier(stage_.get(), State::kFull)});
  advance();
}

void Ring::wait_until_full() const { wait(State::kFull, lap_parity_.get()); }

void Ring::publish_stores() {
  announce();
  advance();
}

void Ring::announce() const { arrive(State::kFull); }

void Ring::release() {
  arrive(State::kEmpty);
  advance();
}

void Ring::arrive(State state) const {
  b_.assembly("mbarrier.arrive.shared::cta.b64 _, [$0];", "r,~{memory}", {}, {barrier(stage_.get(), state)});
}

Value Ring::barrier(Value stage, State state) const {
  const int first = barriers_offset_ + (state == State::kFull ? 0 : kBarrierBytesPerStage / 2);
  return shared_address(stage * kBarrierBytesPerStage + first);
}

void Ring::wait(State state, Value parity) const {
  b_.assembly(
      "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n@!done bra "
      "again;\n}",
      "r,r,~{memory}", {}, {barrier(stage_.get(), state), parity});
}

void Ring::advance() {
  if (stages_ == 1) return lap_parity_.set(lap_parity_.get() ^ 1);
  const Value next = stage_.get() + 1;
  const Value wraps = equal(next, stages_);
  stage_.set(select(wraps, 0, next));
  lap_parity_.set(lap_parity_.get() ^ wraps.to(ir::kI32));
}

}  // namespace attune::inline kernel_parts
