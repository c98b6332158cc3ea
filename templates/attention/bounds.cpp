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
  const Value most = argument(b, &KernelArgs::seqlen_q);
  const Values ends = starts.load(index, 2);
  first_token = ends[0];
  count = select(lengths.given(), lengths.load(index)[0], select(starts.given(), ends[1] - ends[0], most));
  tokens_before = select(starts.given(), first_token, index * argument(b, &KernelArgs::max_seqlen_q));
}

KeyBounds::KeyBounds(const Problem& problem, Value index) {
  Builder& b = index.builder();
  const OptionalArray starts(b, problem.paged() ? &KernelArgs::kv_indptr : &KernelArgs::cu_seqlens_k);
  const OptionalArray lengths(b, &KernelArgs::seq_lens), last_pages(b, &KernelArgs::kv_last_page_len);
  const OptionalArray paddings(b, &KernelArgs::kv_starts);
  const Value most = argument(b, &KernelArgs::seqlen_kv);
  const Values ends = starts.load(index, 2);
  const Value length = lengths.load(index)[0];
  const Value padding = problem.page_size == kAnyPageSize ? paddings.load(index)[0] : b.i32(0);
  Value between = ends[1] - ends[0];
  if (problem.paged()) {
    const Value full = page_size(b, problem);
    const Value last = select(last_pages.given(), last_pages.load(index)[0], full);
    between = select(between > 0, (between - 1) * full + last, 0);
  }
  first_token = problem.paged() ? padding : ends[0] + padding;
  count = max(select(lengths.given(), length, select(starts.given(), between, most)) - padding, 0);
  first_page = problem.paged() ? ends[0] : b.i32(0);
}

Value page_size(Builder& b, const Problem& problem) {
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
