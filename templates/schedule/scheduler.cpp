#include "templates/schedule/scheduler.h"

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/attention/block_map.h"

namespace attune::inline kernel_parts {

// In a persistent kernel the copying waves find each item, and post it. They run ahead, so the matrix units
// do not wait while that is done. An item with no rows ends the series.
void Scheduler::for_each_to_copy(const Body& body) const {
  if (!variant_.schedule.persistent) return find_each(body);
  size_t words = 0;
  find_each([&](const WorkItem& work) {
    words = work.words().size();
    target_.post(work.words());
    body(work);
  });
  target_.post(Values(words, b_.i32(0)));
}

void Scheduler::for_each(const Body& body) const {
  if (!variant_.schedule.persistent) return find_each(body);
  b_.repeat([&] {
    const WorkItem work = WorkItem::from_words(variant_, [&](int count) { return target_.collect(count); });
    b_.when(work.rows > 0, [&] { without_hoisting(b_, [&] { body(work); }); });
    return work.rows > 0;
  });
}

void Scheduler::find_each(const Body& body) const {
  const bool persistent = variant_.schedule.persistent;
  const Value workgroup = workgroup_index(b_, ir::Axis::kX);
  // With a list the item's number, and otherwise the round.
  Var cursor(persistent ? select(has_list(b_), workgroup, 0) : workgroup);
  // On a grid: by how many rows the workgroup has gone on, in a sequence that is longer than the bounds.
  Var extra_rows(b_.i32(0));
  const auto take_turn = [&] {
    prefetch_arguments(b_);
    // A launch that has a list is long, and one that has none may be too short to afford a jump.
    const Value listed = b_.rarely(has_list(b_));
    const Value at = cursor.get();
    const auto listed_turn = [&] {
      return Turn{select(at < ListReader(b_).items(), b_.i32(Turn::kVisit), b_.i32(Turn::kStop)), at, at};
    };
    const auto turn =
        either<Turn>(listed, listed_turn, [&] { return persistent ? paired_turn(at) : own_turn(); });
    if (persistent) cursor.set(at + 1);
    b_.when(equal(turn.action, int{Turn::kVisit}), [&] {
      const auto share = either<TileShare>(
          listed, [&] { return ListReader(b_).item(variant_, turn.x); }, [&] { return on_grid(turn); });
      const SequenceBounds bounds = SequenceBounds::read(variant_.problem, share.sequence);
      const auto own = either<SplitSequence>(
          listed, [&] { return SplitSequence{bounds, share.allotment, share.split}; },
          [&] { return sequence_of_split(variant_, bounds, share.split); });
      const Sequence sequence(variant_, own.bounds, own.allotment);
      const Value first_row = share.first_row + extra_rows.get(), split = own.split;
      // A grid is sized for the longest sequence, so a shorter one may have no such tile, or no such split.
      const Value rows_left = sequence.seqlen_q * argument(b_, &KernelArgs::group_size) - first_row;
      const Value rows = select(split < sequence.splits, min(rows_left, share.most_rows), 0);
      const Value grid_rows = argument(b_, &KernelArgs::row_tiles) * variant_.schedule.rows_per_workgroup();
      const Value goes_on = (listed ^ 1) & (rows > 0) & (rows_left > grid_rows);
      extra_rows.set(select(goes_on, extra_rows.get() + grid_rows, 0));
      if (persistent) cursor.set(select(goes_on, at, at + 1));

      RowTile tile{variant_.problem, sequence, share.head_kv, first_row, rows};
      if (persistent && !skips_blocks(variant_.problem)) {
        // A short tile takes as long as a whole one. So it is the sequence's first, which sees the fewest
        // keys. But tiles that straddle a mask's blocks would visit more.
        const int whole = variant_.schedule.rows_per_workgroup();
        const Value lacking = select(listed, 0, whole - 1 - max(rows_left - 1, 0) % whole);
        tile.first_row = max(first_row - lacking, 0);
        tile.rows = select(listed, rows, first_row + whole - lacking - tile.first_row);
      }
      const WorkItem work(variant_.schedule, tile, split);
      b_.when(rows > 0, [&] { body(work); });
      if (persistent)
        b_.when(listed, [&] { cursor.set(target_.broadcast([&] { return ListReader(b_).draw(); })); });
    });
    if (persistent) return differ(turn.action, int{Turn::kStop});
    // Only a persistent kernel's pipeline can begin a sweep while other waves still use shared memory.
    const Value again = b_.rarely(extra_rows.get() > 0);
    b_.when(again, [&] { barrier(b_); });
    return again;
  };
  persistent ? b_.repeat(take_turn) : seldom_repeat(b_, take_turn);
}

Scheduler::Turn Scheduler::own_turn() const {
  const Value x = workgroup_index(b_, ir::Axis::kX), y = workgroup_index(b_, ir::Axis::kY);
  const int band = variant_.schedule.heads_together;
  if (band == 0) return {b_.i32(Turn::kVisit), x, y};
  const Value heads_kv = argument(b_, &KernelArgs::heads_kv);
  const Value per_head = argument(b_, &KernelArgs::row_tiles) * argument(b_, &KernelArgs::splits);
  const Value place = y * heads_kv * per_head + x, first_head = place / (per_head * band) * band;
  const Value in_band = place - first_head * per_head;
  const Value heads_in_band = min(argument(b_, &KernelArgs::batch) * heads_kv - first_head, band);
  const Value turn = in_band / heads_in_band, head = first_head + in_band - turn * heads_in_band;
  const Value sequence = divide(head, &KernelArgs::by_heads_kv);
  return {b_.i32(Turn::kVisit), (turn - sequence) * heads_kv + head, sequence};
}

Scheduler::Turn Scheduler::paired_turn(Value round) const {
  const Value workgroups = workgroup_count(b_);
  const Value tiles = argument(b_, &KernelArgs::row_tiles);
  const Value per_tile = argument(b_, &KernelArgs::splits) * argument(b_, &KernelArgs::heads_kv);
  const Value pairs = ceil_div(tiles, 2) * per_tile * argument(b_, &KernelArgs::batch);
  return either<Turn>(
      round / 2 * workgroups < pairs,
      [&] {
        const auto dealt = deal(round, workgroup_index(b_, ir::Axis::kX), workgroups, pairs);
        const Value pair =
            skips_blocks(variant_.problem) ? in_bands(dealt.pair, ceil_div(tiles, 2), per_tile) : dealt.pair;
        const Value is_light = dealt.half > 0;
        const Value tile_pair = divide(divide(pair, &KernelArgs::by_heads_kv), &KernelArgs::by_splits);
        const Value sequence = tile_pair / ceil_div(tiles, 2),
                    heavy = tile_pair - sequence * ceil_div(tiles, 2);
        const Value tile = select(is_light, tiles - 1 - heavy, heavy);
        // The middle one of an odd number of tiles is its own partner.
        const Value exists = (dealt.half < 2) & ((is_light ^ 1) | differ(tile, heavy));
        return Turn{select(exists, b_.i32(Turn::kVisit), b_.i32(Turn::kSkip)),
                    (tile - tile_pair) * per_tile + pair, sequence};
      },
      [&] { return Turn{b_.i32(Turn::kStop), round, round}; });
}

TileShare Scheduler::on_grid(const Turn& turn) const {
  const int rows_per_tile = variant_.schedule.rows_per_workgroup();
  const Value tile_and_split = divide(turn.x, &KernelArgs::by_heads_kv);
  const Value tile = divide(tile_and_split, &KernelArgs::by_splits);
  const Value zero = b_.i32(0);
  return {.sequence = turn.y,
          .head_kv = turn.x - tile_and_split * argument(b_, &KernelArgs::heads_kv),
          .first_row = (argument(b_, &KernelArgs::row_tiles) - 1 - tile) * rows_per_tile,
          .most_rows = b_.i32(rows_per_tile),
          .split = tile_and_split - tile * argument(b_, &KernelArgs::splits),
          .allotment = {zero, zero, zero, zero}};
}

}  // namespace attune::inline kernel_parts
