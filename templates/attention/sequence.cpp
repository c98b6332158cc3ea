#include "templates/attention/sequence.h"

#include "core/contract.h"
#include "templates/attention/bounds.h"
#include "templates/attention/token_list.h"

namespace attune::inline kernel_parts {

SequenceBounds SequenceBounds::read(const Problem& problem, Value index) {
  const QueryBounds queries(index);
  const KeyBounds keys(problem, index, /*is_written=*/problem.backward());
  return {index,           queries.first_token,   queries.count,
          queries.fitting, queries.tokens_before, keys.first_token,
          keys.count,      keys.fitting,          keys.first_page};
}

Value SequenceBounds::queries() const {
  return min(fitting_tokens, argument(index.builder(), &KernelArgs::most_queries));
}

Value SequenceBounds::columns() const {
  return unsigned_min(fitting_keys, argument(index.builder(), &KernelArgs::most_keys));
}

// The limits keep the arithmetic on places from overflowing.
Value SequenceBounds::first_place(const Problem& problem) const {
  if (problem.corner == Corner::kTopLeft) return index.builder().i32(0);
  return unsigned_min(keys, kMaxSeqlen) - min(tokens, kMaxSeqlen);
}

Sequence::Sequence(const Variant& variant, const SequenceBounds& bounds, const Allotment& allotment)
    : Allotment(allotment), index(bounds.index), first_token(bounds.first_token), seqlen_q(bounds.queries()) {
  Builder& b = index.builder();
  const Problem& problem = variant.problem;
  Value columns = bounds.columns();
  if (problem.tree_mask) {
    const Value room_bytes = argument(b, &KernelArgs::tree_mask_room_bytes);
    const Value offset_bytes =
        unsigned_min(load_index(argument(b, &KernelArgs::tree_mask_offsets), index), room_bytes);
    tree_mask = step(argument(b, &KernelArgs::tree_mask), offset_bytes, 1);
    tree_columns = unsigned_min(bounds.keys, kMaxSeqlen);
    const Value bits = seqlen_q.to(ir::kI64) * tree_columns.to(ir::kI64);
    columns = select(bits <= (room_bytes - offset_bytes).to(ir::kI64) * 8, columns, 0);
  }

  const Range<Value> kept = problem.key_mask ? kept_keys(index, columns) : Range<Value>{b.i32(0), columns};
  first_key_token = bounds.first_key + kept.begin;
  seqlen_kv = kept.end - kept.begin;
  first_place = bounds.first_place(problem) - kept.begin;
  first_column = kept.begin;
  first_query = select(equal(bounds.tokens, bounds.keys), kept.begin, 0);
  const Value table = step(argument(b, &KernelArgs::block_table), bounds.first_page, sizeof(int32_t));
  page_table = step(table, index, argument(b, &KernelArgs::block_table_stride_bytes));
  given_queries = bounds.tokens;
  given_keys = bounds.keys;
  if (problem.has_second_pool()) {
    first_list_keys = min(seqlen_kv, kMaxSeqlen / 2);
    seqlen_kv = first_list_keys + second_list_length(index);
  }
  if (problem.lists_tokens() && problem.invariant()) trim_list(problem);

  const Value last_key = max(seqlen_kv - 1, 0);
  if (!problem.invariant()) {
    splits = min(splits, last_key / variant.schedule.keys_per_block + 1);
    return;
  }
  // A sequence that is longer than the launch foresaw has no room for its partial results.
  const Value partials = partial_of(last_key, owns_groups) + 1;
  splits = select(partials <= partials_per_row, min(splits, partials), 1);
}

Sequence::Sequence(const Variant& variant, Value index)
    : Sequence(
          variant, SequenceBounds::read(variant.problem, index),
          {index.builder().i32(1), index.builder().i32(0), index.builder().i32(1), index.builder().i32(0)}) {}

void Sequence::trim_list(const Problem& problem) {
  const ListSummary list = summarize_list(problem, *this);
  seqlen_kv = list.end;
  first_kept_key = list.first_key;
  has_holes = (list.count < list.end).to(ir::kI32);
}

Value partial_of(Value key, Value owns_groups) {
  return select(owns_groups > 0, key / kGroupKeys, segment_of(key));
}

Value first_key_of_partial(Value partial, Value owns_groups) {
  return select(owns_groups > 0, partial * kGroupKeys, first_key_of_segment(partial));
}

}  // namespace attune::inline kernel_parts
