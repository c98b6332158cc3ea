#include "tuner/verify/token_pool.h"

#include <numeric>

#include "core/integer.h"

namespace attune {

SlotDealer::SlotDealer(int64_t slots, int page_size, bool spares_ends, uint64_t seed)
    : pages_(ceil_div(slots + 3, page_size)),
      end_(static_cast<int32_t>(pages_ * page_size)),
      spare_(end_ / 2),
      slots_(spares_ends ? end_ - 2 : end_),
      dice_(seed) {
  std::iota(slots_.begin(), slots_.end(), spares_ends ? 1 : 0);
  std::erase(slots_, spare_);
}

void SlotDealer::deal(std::span<int32_t> list, std::span<const uint8_t> live, bool overruns) {
  if (dealt_ + list.size() > slots_.size()) dealt_ = 0;
  for (size_t entry = 0; entry < list.size(); ++entry) {
    if (live[entry] != 0) {
      std::swap(slots_[dealt_], slots_[dice_.between(dealt_, static_cast<int>(slots_.size()) - 1)]);
      list[entry] = slots_[dealt_++];
    } else if (overruns && dice_.one_in(2)) {
      list[entry] = dice_.pick({end_, end_, end_ + 1, INT32_MAX});
    } else {
      list[entry] = dice_.pick({-1, -1, -1, -2, INT32_MIN});
    }
  }
}

}  // namespace attune
