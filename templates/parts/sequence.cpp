#include "templates/parts/sequence.h"

#include "core/integer.h"
#include "generator/wave.h"
#include "templates/parts/arguments.h"

namespace attune {
namespace {

// Lengths are weighed in coarse units and capped, so that a whole batch's weight fits in 31 bits.
constexpr int kKeysPerWeight = 128;
constexpr int kMostWeight = 1 << 15;
// Dealing again rounds each share to whole slots. That pays once the longest sequence is this far over the
// mean.
constexpr float kUnevenRatio = 1.5;

// Which sequence has which slots, and its bounds: all that dealing again can change.
enum Field { kIndex, kFirstSlot, kEndSlot, kFirstToken, kEndToken, kFirstKey, kEndKey };

// Whether a lane's sequence, with its range of slots, is the one sought.
using Sought = std::function<Value(Value index, const Values& slots)>;

Values key_bounds(const Problem& problem, Value index) {
  Builder& b = index.builder();
  if (problem.paged()) return {b.i32(0), load_index(argument(b, &KernelArgs::seq_lens), index)};
  const Value cu_seqlens_k = argument(b, &KernelArgs::cu_seqlens_k);
  return {load_index(cu_seqlens_k, index), load_index(cu_seqlens_k, index + 1)};
}

Tile fields(const Problem& problem, Value index, Value first_slot, Value end_slot) {
  const Value cu_seqlens_q = argument(index.builder(), &KernelArgs::cu_seqlens_q);
  const Values keys = key_bounds(problem, index);
  return {{index, first_slot, end_slot, load_index(cu_seqlens_q, index), load_index(cu_seqlens_q, index + 1),
           keys[0], keys[1]}};
}

// Goes through the batch, a sequence for each lane at a time. Lanes past its end get a weight of 0.
void for_each_weight(Builder& b, const Problem& problem,
                     const std::function<void(Value index, Value weight)>& body) {
  const Value batch = argument(b, &KernelArgs::batch);
  b.loop(0, batch, wave_size(b.arch()), [&](Value first) {
    const Value index = first + lane_index(b);
    const Values keys = key_bounds(problem, min(index, batch - 1));
    body(index, select(index < batch, min(max(keys[1] - keys[0], 0) / kKeysPerWeight + 1, kMostWeight), 0));
  });
}

Tile deal_again(const Problem& problem, Value total_weight, const Sought& sought) {
  Builder& b = total_weight.builder();
  const Value batch = argument(b, &KernelArgs::batch);
  const Value spare_slots = batch * (argument(b, &KernelArgs::splits) - 1);
  const Value slots_per_weight = spare_slots.to(ir::kF32) * reciprocal(total_weight.to(ir::kF32));
  // Rounding cannot make this decrease from one sequence to the next, so the ranges never overlap.
  const auto first_slot = [&](Value index, Value weight_before) {
    return index + min(fma(weight_before.to(ir::kF32), slots_per_weight, 0.5).to(ir::kI32), spare_slots);
  };

  Var weight_so_far(b.i32(0));
  TileVar found({Values(3, b.i32(0))});
  for_each_weight(b, problem, [&](Value index, Value weight) {
    const auto [lower_lanes, all_lanes] = sum_lanes(weight);
    const Value before = weight_so_far.get() + lower_lanes;
    weight_so_far.set(weight_so_far.get() + all_lanes);
    const Values slots = {first_slot(index, before), first_slot(index + 1, before + weight)};
    b.when((index < batch) & sought(index, slots), [&] { found.set({{index, slots[0], slots[1]}}); });
  });
  // One lane found it, and the others hold zeros. So do all for a slot that rounding left to no sequence.
  Values one = found.get()[0];
  for (Value& value : one) value = reduce_lanes(value, ir::max);
  return fields(problem, one[kIndex], one[kFirstSlot], one[kEndSlot]);
}

Values find(const Variant& variant, Value likely_index, const Sought& sought) {
  Builder& b = likely_index.builder();
  const Value splits = argument(b, &KernelArgs::splits);
  TileVar found(fields(variant.problem, likely_index, likely_index * splits, (likely_index + 1) * splits));
  if (!variant.schedule.balances_splits()) return found.get()[0];

  const Value batch = argument(b, &KernelArgs::batch);
  b.when((splits > 1) & (batch > 1), [&] {
    Var sum(b.i32(0)), most(b.i32(0));
    for_each_weight(b, variant.problem, [&](Value, Value weight) {
      sum.set(sum.get() + weight);
      most.set(max(most.get(), weight));
    });
    const Value total = reduce_lanes(sum.get(), ir::operator+);
    const Value if_all_longest = reduce_lanes(most.get(), ir::max) * batch;
    b.when(if_all_longest.to(ir::kF32) > total.to(ir::kF32) * kUnevenRatio,
           [&] { found.set(deal_again(variant.problem, total, sought)); });
  });
  return found.get()[0];
}

Sequence to_sequence(const Variant& variant, const Values& found) {
  Builder& b = found[kIndex].builder();
  // The workspace has room only for the tokens that were declared.
  const Value max_seqlen_q = argument(b, &KernelArgs::max_seqlen_q);
  const Value end_token = min(found[kEndToken], argument(b, &KernelArgs::max_tokens_q));
  const Value seqlen_kv = max(found[kEndKey] - found[kFirstKey], 0);
  const Value blocks = max(ceil_div(seqlen_kv, variant.schedule.keys_per_block), 1);
  const bool by_slot = variant.schedule.balances_splits();
  return {.index = found[kIndex],
          .first_token = found[kFirstToken],
          .seqlen_q = min(end_token - found[kFirstToken], max_seqlen_q),
          .first_key_token = found[kFirstKey],
          .seqlen_kv = seqlen_kv,
          .splits = min(found[kEndSlot] - found[kFirstSlot], blocks),
          .first_partial = found[by_slot ? kFirstSlot : kFirstToken].to(ir::kI64) *
                           (by_slot ? max_seqlen_q : argument(b, &KernelArgs::splits)).to(ir::kI64)};
}

}  // namespace

Sequence Sequence::at(const Variant& variant, Value index) {
  return to_sequence(variant,
                     find(variant, index, [&](Value other, const Values&) { return equal(other, index); }));
}

std::pair<Sequence, Value> Sequence::of_slot(const Variant& variant, Value grid_y, Value grid_split) {
  const Value slot = grid_y * argument(grid_y.builder(), &KernelArgs::splits) + grid_split;
  const Values found = find(
      variant, grid_y, [&](Value, const Values& slots) { return (slots[0] <= slot) & (slot < slots[1]); });
  return {to_sequence(variant, found), slot - found[kFirstSlot]};
}

}  // namespace attune
