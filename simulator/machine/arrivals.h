#pragma once

#include <cstdint>
#include <deque>

#include "simulator/isa/transfer.h"

namespace attune::sim {

// One wave's direct-to-LDS loads that are still on their way. Each lands as late as it may: at the s_waitcnt
// that covers it. So a kernel that lacks the wait reads stale bytes, and one that counts on memory being
// slower than LDS, as some of AITER's do, is right.
class Arrivals {
 public:
  void count_memory_instruction() { ++issued_; }
  void add(const Access& access, const Payload& payload) { loads_.push_back({access, payload, issued_}); }

  // Whether a load must land for the wave to have at most `vmcnt` memory instructions in flight.
  bool is_due(unsigned vmcnt) const { return !loads_.empty() && issued_ - loads_.front().number >= vmcnt; }

  void land(Wave& wave, unsigned vmcnt) {
    for (; is_due(vmcnt); loads_.pop_front())
      store_in_lds(wave, loads_.front().access, loads_.front().payload.data());
  }

 private:
  struct Load {
    Access access;
    Payload payload;
    uint64_t number;
  };

  uint64_t issued_ = 0;
  std::deque<Load> loads_;
};

}  // namespace attune::sim
