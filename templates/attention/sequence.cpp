#include "templates/attention/sequence.h"

#include "core/contract.h"
#include "templates/attention/arguments.h"
#include "templates/attention/bounds.h"

namespace attune::inline kernel_parts {
namespace {

Value owns_groups(Builder& b) { return differ(argument(b, &KernelArgs::splits_own_groups), 0); }

}  // namespace

Sequence::Sequence(const Variant& variant, const SequenceBounds& bounds)
    : index(bounds.index), first_token(bounds.first_token) {
  Builder& b = index.builder();
  const Problem& problem = variant.problem;
  const bool invariant = problem.invariant(), balanced = variant.schedule.balances_splits();
  // The grid and the workspace have room only for the tokens that the plan declared.
  const Value max_seqlen_q = argument(b, &KernelArgs::max_seqlen_q);
  seqlen_q = min(bounds.fitting_tokens, max_seqlen_q);
  Value columns = unsigned_min(bounds.fitting_keys, argument(b, &KernelArgs::most_keys));
  // These limits keep the arithmetic on places from overflowing.
  const Value keys = unsigned_min(bounds.keys, kMaxSeqlen), queries = min(bounds.tokens, kMaxSeqlen);
  if (problem.tree_mask) {
    const Value room_bytes = argument(b, &KernelArgs::tree_mask_room_bytes);
    const Value offset_bytes =
        unsigned_min(load_index(argument(b, &KernelArgs::tree_mask_offsets), index), room_bytes);
    tree_mask = step(argument(b, &KernelArgs::tree_mask), offset_bytes, 1);
    tree_columns = keys;
    const Value bits = seqlen_q.to(ir::kI64) * keys.to(ir::kI64);
    columns = select(bits <= (room_bytes - offset_bytes).to(ir::kI64) * 8, columns, 0);
  }

  const Range<Value> kept = problem.key_mask ? kept_keys(index, columns) : Range<Value>{b.i32(0), columns};
  first_key_token = bounds.first_key + kept.begin;
  seqlen_kv = kept.end - kept.begin;
  first_place = (problem.corner == Corner::kTopLeft ? b.i32(0) : keys - queries) - kept.begin;
  first_column = kept.begin;
  const Value table = step(argument(b, &KernelArgs::block_table), bounds.first_page, sizeof(int32_t));
  page_table = step(table, index, argument(b, &KernelArgs::block_table_stride_bytes));

  const Value last_key = max(seqlen_kv - 1, 0);
  const Value most_splits =
      (invariant ? partial_of(last_key) : last_key / variant.schedule.keys_per_block) + 1;
  splits = min(bounds.end_split - bounds.first_split, most_splits);
  const Value declared = argument(b, &KernelArgs::partials_per_row);
  partials_per_row = invariant ? declared : splits;
  // Where splits are balanced, any sequence may have the most query tokens, and each has room for that many.
  const Value before = !balanced ? bounds.tokens_before : invariant ? index * declared : bounds.first_split;
  first_partial = before.to(ir::kI64) * (balanced ? max_seqlen_q : declared).to(ir::kI64);
}

Value Sequence::row(TensorArg KernelArgs::* tensor, Value position, Value head) const {
  const Tensor whole(index.builder(), tensor);
  return step(whole.row(first_token + position, head), index, whole.outer_stride_bytes);
}

Value partial_of(Value key) { return select(owns_groups(key.builder()), key / kGroupKeys, segment_of(key)); }

Value first_key_of_partial(Value partial) {
  return select(owns_groups(partial.builder()), partial * kGroupKeys, first_key_of_segment(partial));
}

}  // namespace attune::inline kernel_parts
