// A pool whose tokens are named by lists of slots, and where each listed key lies in it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tuner/verify/dice.h"

namespace attune {

// Deals out a pool's slots in a random order. Until it has dealt them all, no two lists share one.
class SlotDealer {
 public:
  // The pool has whole pages, and at least `slots` to deal. With `spares_ends` its first and last slots are
  // left over, where a kernel that clamps a skipped entry would find poison.
  SlotDealer(int64_t slots, int page_size, bool spares_ends, uint64_t seed);

  int64_t pages() const { return pages_; }
  // One that is in the pool and is never dealt.
  int32_t spare() const { return spare_; }

  // Fills a list with distinct slots. An entry whose byte in `live` is 0 is negative, or if `overruns` may be
  // past the pool.
  void deal(std::span<int32_t> list, std::span<const uint8_t> live, bool overruns);

 private:
  int64_t pages_;
  int32_t end_, spare_;
  std::vector<int32_t> slots_;
  int dealt_ = 0;
  Dice dice_;
};

}  // namespace attune
