#include "templates/schedule/scheduler.h"

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/schedule/splits.h"

namespace attune::inline kernel_parts {

void Scheduler::for_each(const Body& body) const {
  const Value workgroup = workgroup_index(b_, ir::Axis::kX);
  if (variant_.schedule.persistent) return for_each_in_pairs(workgroup, body);
  visit(workgroup, workgroup_index(b_, ir::Axis::kY), body);
}

void Scheduler::for_each_in_pairs(Value workgroup, const Body& body) const {
  const Value workgroups = workgroup_count(b_);
  const Value tiles = argument(b_, &KernelArgs::row_tiles);
  const Value per_tile = argument(b_, &KernelArgs::splits) * argument(b_, &KernelArgs::heads_kv);
  const Value pairs_per_sequence = ceil_div(tiles, 2) * per_tile;
  const Value pairs = pairs_per_sequence * argument(b_, &KernelArgs::batch);
  b_.loop(0, 2 * ceil_div(pairs, workgroups), 1, [&](Value round) {
    const auto dealt = deal(round, workgroup, workgroups, pairs);
    const Value pair = dealt.pair, is_light = dealt.half > 0, exists = dealt.half < 2;
    const Value heavy = pair % pairs_per_sequence / per_tile;
    const Value tile = select(is_light, tiles - 1 - heavy, heavy);
    // The middle one of an odd number of tiles is its own partner.
    b_.when(exists & ((is_light ^ 1) | differ(tile, heavy)),
            [&] { visit(tile * per_tile + pair % per_tile, pair / pairs_per_sequence, body); });
  });
}

void Scheduler::visit(Value grid_x, Value grid_y, const Body& body) const {
  const int rows_per_tile = variant_.schedule.rows_per_workgroup();
  const Value heads_kv = argument(b_, &KernelArgs::heads_kv), splits = argument(b_, &KernelArgs::splits);
  const Value tile_and_split = divide(grid_x, &KernelArgs::by_heads_kv);
  const Value tile = divide(tile_and_split, &KernelArgs::by_splits);
  const Value head_kv = grid_x - tile_and_split * heads_kv;
  const auto [sequence, split] = sequence_of_split(variant_, grid_y, tile_and_split - tile * splits);
  const Value first_row = (argument(b_, &KernelArgs::row_tiles) - 1 - tile) * rows_per_tile;
  // The grid is sized for the longest sequence, so a shorter one may have no such tile, or no such split.
  const Value rows_left = sequence.seqlen_q * argument(b_, &KernelArgs::group_size) - first_row;
  const Value rows = select(split < sequence.splits, min(rows_left, rows_per_tile), 0);
  const WorkItem work(variant_.schedule, {variant_.problem, sequence, head_kv, first_row, rows}, split);
  b_.when(rows > 0, [&] { body(work); });
}

}  // namespace attune::inline kernel_parts
