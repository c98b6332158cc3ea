#include "templates/attention/token_list.h"

#include <climits>

#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

Value pool_field(Builder& b, PoolArg FeatureArgs::* pool, size_t offset) {
  return b.argument(ir::kI32, argument_offset(pool) + offset);
}

// One of PoolArg's numbers, from the second pool where `is_second`.
Value pool_number(const Problem& problem, Value is_second, size_t offset) {
  Builder& b = is_second.builder();
  const Value first = pool_field(b, &FeatureArgs::pool, offset);
  return problem.has_second_pool()
             ? select(is_second, pool_field(b, &FeatureArgs::second_pool, offset), first)
             : first;
}

Value in_second_list(const Problem& problem, const Sequence& sequence, Value key) {
  return problem.has_second_pool() ? key >= sequence.first_list_keys : key.builder().constant(ir::kBool, 0);
}

}  // namespace

Value second_list_length(Value sequence_index) {
  Builder& b = sequence_index.builder();
  const Value lengths = argument(b, &FeatureArgs::second_lengths);
  Var length(argument(b, &FeatureArgs::second_list_size));
  b.when(differ(lengths, 0),
         [&] { length.set(min(max(load_index(lengths, sequence_index), 0), length.get())); });
  return length.get();
}

Value list_entry(const Problem& problem, const Sequence& sequence, Value key) {
  Builder& b = key.builder();
  if (!problem.has_second_pool()) return step(sequence.page_table, key, sizeof(int32_t));
  const Value second = step(argument(b, &FeatureArgs::second_list), sequence.index,
                            argument(b, &FeatureArgs::second_list_stride_bytes));
  const Value is_second = in_second_list(problem, sequence, key);
  return step(select(is_second, second, sequence.page_table),
              unsigned_min(key, key - sequence.first_list_keys), sizeof(int32_t));
}

Value is_in_pool(const Problem& problem, const Sequence& sequence, Value key, Value slot) {
  const Value slots = pool_number(problem, in_second_list(problem, sequence, key), offsetof(PoolArg, slots));
  return differ(unsigned_min(slot, slots), slots);
}

ListSummary summarize_list(const Problem& problem, const Sequence& sequence) {
  constexpr int kLoadsAtOnce = 16;
  Builder& b = sequence.index.builder();
  const int lanes = wave_size(b.arch());
  Var first(b.i32(INT_MAX)), last(b.i32(-1)), count(b.i32(0));
  b.loop(0, sequence.seqlen_kv, kLoadsAtOnce * lanes, [&](Value base) {
    const auto key_of = [&](int load) { return base + lane_index(b) + load * lanes; };
    Values slots(kLoadsAtOnce);
    for (int load = 0; load < kLoadsAtOnce; ++load)
      slots[load] =
          b.load(ir::kI32, list_entry(problem, sequence, min(key_of(load), sequence.seqlen_kv - 1)));
    for (int load = 0; load < kLoadsAtOnce; ++load) {
      const Value key = key_of(load);
      const Value is_kept = (key < sequence.seqlen_kv) & is_in_pool(problem, sequence, key, slots[load]);
      first.set(min(first.get(), select(is_kept, key, INT_MAX)));
      last.set(select(is_kept, key, last.get()));
      count.set(count.get() + is_kept.to(ir::kI32));
    }
  });
  return {reduce_lanes(first.get(), ir::min), reduce_lanes(last.get(), ir::max) + 1,
          reduce_lanes(count.get(), ir::operator+)};
}

ListedRows::ListedRows(const Problem& problem, const Sequence& sequence, Value head_kv, Value stand_in)
    : problem_(problem),
      sequence_(sequence),
      head_kv_(head_kv),
      stand_in_(stand_in),
      stand_in_slot_(head_kv.builder().load_constant(ir::kI32, list_entry(problem, sequence, stand_in))) {}

Value ListedRows::is_second(Value key, Value slot) const {
  return in_second_list(problem_, sequence_,
                        select(is_in_pool(problem_, sequence_, key, slot), key, stand_in_));
}

ListedRows::Location ListedRows::locate(bool is_v, Value key, Value slot) const {
  Builder& b = key.builder();
  const Value second = is_second(key, slot);
  slot = select(is_in_pool(problem_, sequence_, key, slot), slot, stand_in_slot_);
  const auto number = [&](size_t offset) { return pool_number(problem_, second, offset); };
  const bool is_known = problem_.page_size != kAnyPageSize && !problem_.has_second_pool();
  const Value page_size = is_known ? b.i32(problem_.page_size) : number(offsetof(PoolArg, page_size));
  const Value page = is_known ? slot / page_size
                              : divide(slot, number(offsetof(PoolArg, by_page_size.multiplier)),
                                       number(offsetof(PoolArg, by_page_size.shift)));

  const Tensor own(b, is_v ? &KernelArgs::v : &KernelArgs::k);
  Value head = step(own.address, head_kv_, own.head_stride_bytes);
  Value page_bytes = own.outer_stride_bytes, row_bytes = own.token_stride_bytes.to(ir::kI32);
  if (problem_.has_second_pool()) {
    const Tensor other(b, argument_offset(&FeatureArgs::second_pool) + offsetof(PoolArg, k));
    head = select(second, step(other.address, head_kv_, other.head_stride_bytes), head);
    page_bytes = select(second, other.outer_stride_bytes, page_bytes);
    row_bytes = select(second, other.token_stride_bytes.to(ir::kI32), row_bytes);
  }
  return {step(head, page, page_bytes), slot - page * page_size, row_bytes.to(ir::kI64), page_size};
}

Value ListedRows::row(bool is_v, Value key, Value slot) const {
  const Location at = locate(is_v, key, slot);
  return step(at.page, at.row_in_page, at.stride_bytes);
}

Value ListedRows::scales(Value key, Value slot) const {
  const RecordLayout layout = layout_of(problem_.record);
  if (!layout.scales_follow_page()) return row(/*is_v=*/false, key, slot) + layout.scales_offset;
  const Location at = locate(/*is_v=*/false, key, slot);
  return step(step(at.page, at.page_size, at.stride_bytes), at.row_in_page, RecordLayout::kScaleRowBytes);
}

Value ListedRows::is_ocp(Value key, Value slot) const {
  const auto of = [&](DataType type) { return key.builder().constant(ir::kBool, type == DataType::kE4m3fn); };
  return select(is_second(key, slot), of(problem_.second_kv_dtype()), of(problem_.kv_dtype()));
}

}  // namespace attune::inline kernel_parts
