#include "templates/schedule/splits.h"

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/bounds.h"

namespace attune::inline kernel_parts {
namespace {

// A sequence's cost is its length in coarse units, and capped so that a whole batch's fits in 31 bits.
constexpr int kKeysPerCost = 128;
constexpr int kMostCost = 1 << 15;
// Sharing by length rounds each share to whole splits. It pays once the longest is this times the mean.
constexpr float kUnevenRatio = 1.5;

// Whether a lane's sequence, with its range of the launch's splits, is the one sought.
using Sought = std::function<Value(Value index, const Range<Value>& splits)>;

struct Found {
  SequenceBounds bounds;
  Range<Value> splits;  // Of the launch's.
};

// Goes through the batch, a sequence for each lane at a time. Lanes past its end get a cost of 0.
void for_each_cost(Builder& b, const Problem& problem,
                   const std::function<void(Value index, Value cost)>& body) {
  const Value batch = argument(b, &KernelArgs::batch);
  b.loop(0, batch, wave_size(b.arch()), [&](Value first) {
    const Value index = first + lane_index(b);
    const Value keys =
        unsigned_min(KeyBounds(problem, min(index, batch - 1)).fitting, problem.keys_in_reach(kMaxSeqlen));
    body(index, select(index < batch, min(keys / kKeysPerCost + 1, kMostCost), 0));
  });
}

Found share_by_length(const Problem& problem, Value total_cost, const Sought& sought) {
  Builder& b = total_cost.builder();
  const Value batch = argument(b, &KernelArgs::batch);
  const Value spare_splits = batch * (argument(b, &KernelArgs::splits) - 1);
  const Value splits_per_cost = spare_splits.to(ir::kF32) * reciprocal(total_cost.to(ir::kF32));
  // Rounding cannot make this decrease from one sequence to the next, so the ranges never overlap.
  const auto first_split = [&](Value index, Value cost_before) {
    return index + min(fma(cost_before.to(ir::kF32), splits_per_cost, 0.5).to(ir::kI32), spare_splits);
  };

  Var cost_so_far(b.i32(0));
  Vars found(Values(3, b.i32(0)));
  for_each_cost(b, problem, [&](Value index, Value cost) {
    const auto [lower_lanes, all_lanes] = sum_lanes(cost);
    const Value before = cost_so_far.get() + lower_lanes;
    cost_so_far.set(cost_so_far.get() + all_lanes);
    const Range<Value> own = {first_split(index, before), first_split(index + 1, before + cost)};
    b.when((index < batch) & sought(index, own), [&] { found.set({index, own.begin, own.end}); });
  });
  // One lane found it, and the others hold zeros. If rounding left the split to no sequence, all do.
  Values one = found.get();
  for (Value& value : one) value = reduce_lanes(value, ir::max);
  return {SequenceBounds::read(problem, one[0]), {one[1], one[2]}};
}

// `by_default` is the answer if the splits are not shared by length.
Found find(const Variant& variant, const SequenceBounds& by_default, const Sought& sought) {
  Builder& b = by_default.index.builder();
  const Value splits = argument(b, &KernelArgs::splits);
  Vars found(members_of(Found{by_default, {by_default.index * splits, (by_default.index + 1) * splits}}));
  if (variant.schedule.balances_splits()) {
    const Value batch = argument(b, &KernelArgs::batch);
    b.when((splits > 1) & (batch > 1), [&] {
      Var sum(b.i32(0)), most(b.i32(0));
      for_each_cost(b, variant.problem, [&](Value, Value cost) {
        sum.set(sum.get() + cost);
        most.set(max(most.get(), cost));
      });
      const Value total = reduce_lanes(sum.get(), ir::operator+);
      const Value if_all_longest = reduce_lanes(most.get(), ir::max) * batch;
      b.when(if_all_longest.to(ir::kF32) > total.to(ir::kF32) * kUnevenRatio,
             [&] { found.set(members_of(share_by_length(variant.problem, total, sought))); });
    });
  }
  return with_members<Found>(found.get());
}

Allotment allotment_of(const Variant& variant, const Found& found) {
  const SequenceBounds& bounds = found.bounds;
  Builder& b = bounds.index.builder();
  const bool invariant = variant.problem.invariant(), balanced = variant.schedule.balances_splits();
  const Value max_seqlen_q = argument(b, &KernelArgs::max_seqlen_q);
  const Value splits = found.splits.end - found.splits.begin;
  const Value declared = argument(b, &KernelArgs::partials_per_row);
  // Where splits are balanced, any sequence may have the most query tokens, and each has room for that many.
  const Value before = !balanced   ? bounds.tokens_before
                       : invariant ? bounds.index * declared
                                   : found.splits.begin;
  // The workspace and combine's grid have room only for the tokens that the plan declared.
  return {.splits = select(bounds.fitting_tokens > max_seqlen_q, min(splits, 1), splits),
          .first_partial =
              before * (balanced ? max_seqlen_q : declared) * argument(b, &KernelArgs::partial_token_rows),
          .partials_per_row = invariant || !balanced ? declared : splits,
          .owns_groups = argument(b, &KernelArgs::splits_own_groups)};
}

}  // namespace

SplitSequence sequence_at(const Variant& variant, const SequenceBounds& bounds) {
  const Found found =
      find(variant, bounds, [&](Value other, const Range<Value>&) { return equal(other, bounds.index); });
  return {found.bounds, allotment_of(variant, found), bounds.index.builder().i32(0)};
}

SplitSequence sequence_of_split(const Variant& variant, const SequenceBounds& of_grid_y, Value grid_split) {
  const Value split = of_grid_y.index * argument(grid_split.builder(), &KernelArgs::splits) + grid_split;
  const Found found = find(variant, of_grid_y, [&](Value, const Range<Value>& own) {
    return (own.begin <= split) & (split < own.end);
  });
  return {found.bounds, allotment_of(variant, found), split - found.splits.begin};
}

}  // namespace attune::inline kernel_parts
