#include "templates/attention/bounds.h"

#include <climits>

#include "generator/wave.h"
#include "templates/attention/arguments.h"

namespace attune::inline kernel_parts {
namespace {

// An index array that a launch may leave out. Making them all before the first load lets the loads overlap.
class OptionalArray {
 public:
  OptionalArray(Builder& b, uint64_t KernelArgs::* field)
      : address_(argument(b, field)), given_(differ(address_, 0)) {}

  Value given() const { return given_; }

  // `count` entries from `index` on, or zeros.
  Values load(Value index, int count = 1) const {
    Builder& b = index.builder();
    Vars entries(Values(count, b.i32(0)));
    b.when(given_, [&] {
      Values loaded;
      for (int offset = 0; offset < count; ++offset) loaded.push_back(load_index(address_, index + offset));
      entries.set(loaded);
    });
    return entries.get();
  }

 private:
  Value address_;
  Value given_;
};

// How many keys, from one end on, the mask hides before it keeps one.
Value hidden_run(Value mask, Value keys, bool from_end) {
  constexpr int kLoadsAtOnce = 4;
  Builder& b = keys.builder();
  const int lanes = wave_size(b.arch());
  Var hidden(b.i32(0));
  b.when(keys > 0, [&] {
    b.repeat([&] {
      Value stop = b.i32(INT_MAX);
      for (int load = 0; load < kLoadsAtOnce; ++load) {
        const Value count = hidden.get() + lane_index(b) + load * lanes;
        const Value inside = min(count, keys - 1);
        const Value byte = b.load(ir::kI8, step(mask, from_end ? keys - 1 - inside : inside, 1));
        stop = min(stop, select((count >= keys) | differ(byte, 0), count, INT_MAX));
      }
      stop = reduce_lanes(stop, ir::min);
      hidden.set(min(stop, hidden.get() + kLoadsAtOnce * lanes));
      return equal(stop, INT_MAX);
    });
  });
  return hidden.get();
}

}  // namespace

QueryBounds::QueryBounds(Value index) {
  Builder& b = index.builder();
  const OptionalArray starts(b, &KernelArgs::cu_seqlens_q), lengths(b, &KernelArgs::seq_lens_q);
  const Value most = argument(b, &KernelArgs::seqlen_q), tokens = argument(b, &KernelArgs::max_tokens_q);
  // First, since its branch would come between loads that otherwise overlap.
  const Value before_next = short_of_next(&KernelArgs::cu_seqlens_q, &KernelArgs::seq_lens_q, index);
  const Values ends = starts.load(index, 2);
  const Value length = lengths.load(index)[0];
  first_token = unsigned_min(ends[0], tokens);
  count = max(select(lengths.given(), length, select(starts.given(), ends[1] - ends[0], most)), 0);
  fitting = unsigned_min(min(count, select(starts.given(), tokens - first_token, most)), before_next);
  tokens_before = select(starts.given(), first_token, index * argument(b, &KernelArgs::max_seqlen_q));
}

KeyBounds::KeyBounds(const Problem& problem, Value index, bool is_written) {
  Builder& b = index.builder();
  const OptionalArray starts(b, problem.paged() ? &KernelArgs::kv_indptr : &KernelArgs::cu_seqlens_k);
  const OptionalArray lengths(b, &KernelArgs::seq_lens), last_pages(b, &KernelArgs::kv_last_page_len);
  const OptionalArray paddings(b, &KernelArgs::kv_starts);
  const Value most = argument(b, &KernelArgs::seqlen_kv), whole = argument(b, &KernelArgs::kv_room);
  const Values ends = starts.load(index, 2);
  const Value length = lengths.load(index)[0];
  Value padding = problem.page_size == kAnyPageSize ? paddings.load(index)[0] : b.i32(0);
  const Value begin = unsigned_min(ends[0], whole);
  Value between = ends[1] - ends[0], room = whole - begin;
  if (problem.paged()) {
    const Value full = page_size(b, problem);
    const Value last = select(last_pages.given(), last_pages.load(index)[0], full);
    between = select(between > 0, (between - 1) * full + last, 0);
    // If this overflows, then as an unsigned number it is still no more than the pages hold.
    room = select(starts.given(), min(max(ends[1], begin) - begin, room), room) * full;
  } else if (is_written) {
    room = unsigned_min(room, short_of_next(&KernelArgs::cu_seqlens_k, &KernelArgs::seq_lens, index));
  }
  if (problem.page_size == kAnyPageSize) padding = unsigned_min(padding, room);
  first_token = problem.paged() ? padding : begin + padding;
  count = max(select(lengths.given(), length, select(starts.given(), between, most)), padding) - padding;
  fitting = unsigned_min(count, room - padding);
  first_page = problem.paged() ? begin : b.i32(0);
}

Value short_of_next(uint64_t KernelArgs::* offsets, uint64_t KernelArgs::* lengths, Value index) {
  Builder& b = index.builder();
  const Value starts = argument(b, offsets), sizes = argument(b, lengths);
  const Value batch = argument(b, &KernelArgs::batch);
  Var kept(b.i32(INT_MAX));
  // It makes its own loads, so that no other has to be waited for at this branch.
  b.when(b.rarely(differ(starts, 0) & differ(sizes, 0) & (index + 1 < batch)), [&] {
    const Value first = load_index(starts, index), count = load_index(sizes, index);
    Var next(index + 1);
    b.repeat([&] {
      const Value gap = unsigned_min(load_index(starts, next.get()) - first, count);
      const Value is_empty = load_index(sizes, next.get()) <= 0;
      kept.set(select(is_empty, count, gap));
      next.set(next.get() + 1);
      return is_empty & (gap < count) & (next.get() < batch);
    });
  });
  return kept.get();
}

Value page_size(Builder& b, const Problem& problem) {
  if (problem.lists_tokens()) return b.i32(1);
  return problem.page_size == kAnyPageSize ? argument(b, &KernelArgs::page_size) : b.i32(problem.page_size);
}

Value key_mask_of(Value index) {
  Builder& b = index.builder();
  return step(argument(b, &KernelArgs::key_mask), index, argument(b, &KernelArgs::key_mask_stride_bytes));
}

Range<Value> kept_keys(Value index, Value keys) {
  const Value mask = key_mask_of(index);
  const Value begin = hidden_run(mask, keys, /*from_end=*/false);
  return {begin, keys - hidden_run(step(mask, begin, 1), keys - begin, /*from_end=*/true)};
}

}  // namespace attune::inline kernel_parts
