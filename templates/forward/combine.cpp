// Combine: folds the splits' partial results into O and LSE. core/launch_geometry.h gives its threads' order.
#include <cmath>

#include "core/contract.h"
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/epilogue.h"
#include "templates/schedule/list_reader.h"
#include "templates/templates.h"
#include "templates/tile/spec.h"

namespace attune {
namespace {

// The rows that some workgroups share: a listed tile's, or on a grid all of a sequence's, with every head. In
// place of a split, each has its number among those workgroups.
struct Rows {
  SplitSequence sequence;
  Value head_kv, first_row, most_rows, slices_log2;
};

Rows rows_on_grid(const Variant& variant, Value workgroup) {
  Builder& b = workgroup.builder();
  SplitSequence sequence =
      sequence_at(variant, SequenceBounds::read(variant.problem, workgroup_index(b, ir::Axis::kY)));
  sequence.split = workgroup;
  return {sequence, b.i32(0), b.i32(0), b.i32(INT32_MAX), argument(b, &KernelArgs::combine_slices_log2)};
}

Rows listed_rows(const Variant& variant, Value index) {
  const TileShare tile = ListReader(index.builder()).fold(variant, index);
  return {{SequenceBounds::read(variant.problem, tile.sequence), tile.allotment, tile.split},
          tile.head_kv,
          tile.first_row,
          tile.most_rows,
          combine_slices_log2(variant.problem, tile.allotment)};
}

// One thread's share: some channels of a row, and a slice of its partial results. The slices of a row are
// neighbouring lanes.
class Share {
 public:
  Share(const Problem& problem, const Sequence& sequence, const Rows& rows)
      : b_(sequence.index.builder()),
        problem_(problem),
        sequence_(sequence),
        slices_log2_(rows.slices_log2),
        slices_(1 << slices_log2_) {
    const int chunks_per_row = problem.head_dim_v / kCombineChannels;
    const Value thread = rows.sequence.split * kCombineThreads + thread_index(b_);
    const Value chunk = thread >> slices_log2_, index = chunk / chunks_per_row,
                number = rows.first_row + index;
    const Value token_and_head_kv = divide(number, &KernelArgs::by_group_size);
    const Value position =
        select(has_list(b_), token_and_head_kv, divide(token_and_head_kv, &KernelArgs::by_heads_kv));
    slice_ = thread & (slices_ - 1);
    channels_ = {chunk % chunks_per_row * kCombineChannels, kCombineChannels};
    row_ = {.exists = (position < sequence.seqlen_q) & (index < rows.most_rows),
            .position = position,
            .head = number - position * argument(b_, &KernelArgs::partial_token_rows) +
                    rows.head_kv * argument(b_, &KernelArgs::group_size),
            .visible = visible_keys(problem, sequence.first_place + position, sequence.seqlen_kv)};
  }

  void combine() const {
    const RowState total = problem_.invariant() ? fold_in_order() : fold_as_tree();
    store_final(problem_, sequence_, {row_.exists & equal(slice_, 0), row_.position, row_.head}, total,
                channels_);
  }

 private:
  Vars empty() const {
    return Vars(flatten({b_.f32(kEmptyReference), b_.f32(0), Values(kCombineChannels, b_.f32(0))}));
  }

  static void add(Vars& total, std::vector<RowState> parts) {
    parts.insert(parts.begin(), unflatten(total.get()));
    total.set(flatten(fold(parts)));
  }

  static void add_in_order(Vars& total, const RowState& later) {
    total.set(flatten(fold_onto(unflatten(total.get()), later)));
  }

  static RowState of_lane(const Vars& state, Value distance) {
    Values theirs = state.get();
    for (Value& value : theirs) value = exchange(value, distance);
    return unflatten(theirs);
  }

  // `count` partial results, `stride` apart, all in flight at once. Those from `end` on may be unwritten, so
  // the first is read in their place and given no weight.
  std::vector<RowState> load(Value first, Value stride, int count, Value end) const {
    std::vector<RowState> parts;
    parts.reserve(count);
    for (int index = 0; index < count; ++index) {
      const Value partial = first + stride * index;
      parts.push_back(
          load_partial(problem_, sequence_, row_, select(partial < end, partial, first), channels_));
    }
    keep_order(b_);
    for (int index = 1; index < count; ++index)
      parts[index].reference = select(first + stride * index < end, parts[index].reference, -INFINITY);
    return parts;
  }

  RowState fold_as_tree() const {
    constexpr int kLoadsAtOnce = kSplitsPerCombineSlice;
    Vars total = empty();
    b_.loop(slice_, select(row_.exists, sequence_.splits, 0), slices_ * kLoadsAtOnce, [&](Value first) {
      // Only here, so that all before it runs while attention does.
      await_previous_kernel(b_);
      add(total, load(first, slices_, kLoadsAtOnce, sequence_.splits));
    });
    b_.loop(0, slices_log2_, 1, [&](Value level) { add(total, {of_lane(total, 1 << level)}); });
    return unflatten(total.get());
  }

  // Each slice folds one group at a time, and then all take the groups in order.
  RowState fold_in_order() const {
    const Value groups = ceil_div(sequence_.seqlen_kv, kGroupKeys);
    await_previous_kernel(b_);
    Vars total = empty();
    b_.loop(0, groups, slices_, [&](Value first_group) {
      const Vars group = fold_group((first_group + slice_) * kGroupKeys);
      b_.loop(0, min(slices_, groups - first_group), 1,
              [&](Value other) { add_in_order(total, of_lane(group, slice_ ^ other)); });
    });
    return unflatten(total.get());
  }

  // Only the partial results that hold a key of the row's are sure to have been written.
  Vars fold_group(Value first_key) const {
    constexpr int kLoadsAtOnce = 8;
    const Range<Value> window = {max(row_.visible.begin, first_key),
                                 min(row_.visible.end, first_key + kGroupKeys)};
    const Range<Value> sinks = {first_key, min(window.end, problem_.sink_tokens)};
    const auto partials = [&](const Range<Value>& keys) {
      const Value any = row_.exists & (keys.begin < keys.end);
      const Value groups = sequence_.owns_groups;
      return Range<Value>{partial_of(keys.begin, groups),
                          select(any, partial_of(keys.end - 1, groups) + 1, 0)};
    };
    Vars group = empty();
    const auto add_all = [&](const Range<Value>& range) {
      b_.loop(range.begin, range.end, kLoadsAtOnce, [&](Value first) {
        for (const RowState& part : load(first, b_.i32(1), kLoadsAtOnce, range.end))
          add_in_order(group, part);
      });
    };
    Range<Value> rest = partials(window);
    if (problem_.sink_tokens > 0) {
      add_all(partials(sinks));
      rest.begin = max(rest.begin, partials(sinks).end);
    }
    add_all(rest);
    return group;
  }

  Builder& b_;
  Problem problem_;
  Sequence sequence_;
  Value slices_log2_, slices_, slice_;
  Channels channels_;
  Row row_;
};

}  // namespace

// With more workgroups to a unit, too few registers would be left to have all of a turn's loads in flight.
void combine(Builder& b, const Variant& variant) {
  const ir::Entry entry{.name = kCombineEntry,
                        .threads = kCombineThreads,
                        .argument_bytes = static_cast<int>(argument_bytes<KernelArgs>(variant.problem)),
                        .workgroups_per_unit = variant.problem.invariant() ? 2 : by_family(b.arch(), 4, 3)};
  b.kernel(entry, [&] {
    Var next(workgroup_index(b, ir::Axis::kX));
    seldom_repeat(b, [&] {
      prefetch_arguments(b);
      const Value listed = b.rarely(has_list(b)), index = next.get();
      Var end(index + 1);
      b.when(listed, [&] { end.set(ListReader(b).fold_items()); });
      b.when(index < end.get(), [&] {
        const auto rows = either<Rows>(
            listed, [&] { return listed_rows(variant, index); },
            [&] { return rows_on_grid(variant, index); });
        const Sequence sequence(variant, rows.sequence.bounds, rows.sequence.allotment);
        b.when(sequence.splits > 1, [&] { Share(variant.problem, sequence, rows).combine(); });
      });
      next.set(index + argument(b, &KernelArgs::combine_workgroups));
      return next.get() < end.get();
    });
    // Wait even with nothing to fold: the next kernel waits only for this one, and not for attention.
    await_previous_kernel(b);
  });
}

}  // namespace attune
