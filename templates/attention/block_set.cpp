#include "templates/attention/block_set.h"

#include "generator/numbers.h"
#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kWordBits = 32;

}  // namespace

BlockSet::BlockSet(Value candidates, const std::function<Cover(const Range<Value>&)>& cover) {
  Builder& b = candidates.builder();
  const int lanes = wave_size(b.arch());
  const Value lane = lane_index(b), last = max(candidates - 1, 0);
  cell_log2_ = count_lanes((lane < kWordBits) & ((last >> lane % kWordBits) >= lanes * kWordBits));
  const Value cells = select(candidates > 0, (last >> cell_log2_) + 1, 0);
  Var seen(b.i32(0)), full(b.i32(0)), rank(b.i32(INT32_MAX)), count(b.i32(0)),
      has_last(b.constant(ir::kBool, 0));
  b.loop(0, cells, lanes, [&](Value first) {
    const Value cell = min(first + lane, cells - 1);
    const Cover found = cover({cell << cell_log2_, min((cell + 1) << cell_log2_, candidates)});
    const Values seen_words = ballot(found.any & (first + lane < cells)), full_words = ballot(found.all);
    for (size_t word = 0; word < seen_words.size(); ++word) {
      const Value is_own = equal(lane, first / kWordBits + word);
      seen.set(select(is_own, seen_words[word], seen.get()));
      full.set(select(is_own, full_words[word], full.get()));
      rank.set(select(is_own, count.get(), rank.get()));
      count.set(count.get() + count_ones(seen_words[word]));
    }
    has_last.set(any_lane(found.any & equal(cell, cells - 1)));
  });
  seen_ = seen.get();
  full_ = full.get();
  rank_ = rank.get();
  // The last cell may be short.
  size_ =
      first_lane((count.get() << cell_log2_) - select(has_last.get(), (cells << cell_log2_) - candidates, 0));
}

BlockSet::Member BlockSet::operator[](Value index) const {
  Builder& b = index.builder();
  const Value lane = lane_index(b), wanted = index >> cell_log2_;
  const Value owner = (count_lanes(rank_ <= wanted) - 1) & (wave_size(b.arch()) - 1);
  const Value word = from_lane(seen_, owner), before = wanted - from_lane(rank_, owner);
  // Lane n counts the word's ones up to bit n.
  const Value ones = count_ones(word << (kWordBits - 1 - lane % kWordBits));
  const Value bit = count_ones(ballot(ones <= before)[0]) % kWordBits;
  return {((owner * kWordBits + bit - wanted) << cell_log2_) + index,
          differ(from_lane(full_, owner) >> bit & 1, 0)};
}

}  // namespace attune::inline kernel_parts
