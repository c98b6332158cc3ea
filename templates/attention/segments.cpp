#include "templates/attention/segments.h"

#include "core/contract.h"
#include "generator/wave.h"
#include "templates/attention/block_map.h"

namespace attune::inline kernel_parts {

Channels channels_of(const Variant& variant, const WavePart& part, Value lane) {
  return Channels::of_tile(part.output_layout, lane, part.first_channel, variant.padded_head_dim_v(),
                           variant.problem.head_dim_v);
}

Segments::Segments(const Variant& variant, const WorkItem& work, const WavePart& part,
                   const TotalPlaces& places)
    : variant_(variant),
      work_(work),
      part_(part),
      group_(variant, places.group, work, part),
      total_(variant, places.finished, work, part) {}

Value Segments::begins_at(Value block) const {
  const Value key = work_.blocks.first_key(block), is_later = block > work_.blocks.begin;
  if (work_.problem.sink_tokens > 0 || skips_blocks(work_.problem))
    return is_later & differ(segment_of(key), segment_of(work_.blocks.first_key(block - 1)));
  return is_later &
         equal(key & select(key < kGroupKeys, key.builder().i32(kShortSegmentKeys - 1), kSegmentKeys - 1), 0);
}

void Segments::take(const States& states, Value block) {
  Builder& b = block.builder();
  const Value key = work_.blocks.first_key(block - 1), is_split = work_.sequence.splits > 1;
  const Value ends_group = differ(key / kGroupKeys, work_.blocks.first_key(block) / kGroupKeys);
  group_.add([&](int lane_row, Range<int> some) { return some_of(states[lane_row], some); });
  // A split that does not own whole groups leaves each segment on its own.
  b.when(ends_group | (is_split & equal(work_.sequence.owns_groups, 0)), [&] {
    b.when(
        is_split, [&] { store(group_.read_all(), key); },
        [&] { total_.add([&](int lane_row, Range<int> some) { return group_.read(lane_row, some); }); });
    group_.clear();
  });
}

void Segments::take_last(const States& states) {
  Builder& b = work_.split.builder();
  std::vector<Vars> folded;
  for (const RowState& state : states) folded.emplace_back(flatten(state));
  const auto current = [&] {
    States all;
    for (const Vars& row : folded) all.push_back(unflatten(row.get()));
    return all;
  };
  for (const Total* total : {&group_, &total_}) {
    b.when(total->filled(), [&] {
      const States earlier = total->read_all(), later = current();
      for (int row = 0; row < part_.lane_rows; ++row)
        folded[row].set(flatten(fold_onto(earlier[row], later[row])));
    });
  }
  const auto store_any = [&] {
    b.when(work_.blocks.any(), [&] { store(current(), work_.blocks.first_key(work_.blocks.end - 1)); });
  };
  b.when(work_.sequence.splits > 1, store_any, [&] { store(current(), std::nullopt); });
}

void Segments::store(const States& states, std::optional<Value> key) const {
  // Pinned, or each row's addresses would be computed ahead of the sweep, and held in registers throughout.
  const Value lane = pin(lane_index(work_.split.builder()));
  const Channels channels = channels_of(variant_, part_, lane);
  for (int lane_row = 0; lane_row < part_.lane_rows; ++lane_row) {
    const Row row = part_.row(work_, lane, lane_row);
    if (key) {
      store_partial(variant_.problem, work_.sequence, row, partial_of(*key, work_.sequence.owns_groups),
                    states[lane_row], channels);
    } else {
      store_final(variant_.problem, work_.sequence, row, states[lane_row], channels);
    }
  }
}

}  // namespace attune::inline kernel_parts
