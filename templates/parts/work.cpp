#include "templates/parts/work.h"

#include <tuple>

#include "templates/parts/arguments.h"

namespace attune {

Work::Work(const Variant& variant, Value grid_x, Value grid_y) : causal(variant.problem.causal) {
  Builder& b = grid_x.builder();
  const int rows_per_tile = variant.schedule.rows_per_workgroup();
  const int keys_per_block = variant.schedule.keys_per_block;

  const Value heads_kv = argument(b, &KernelArgs::heads_kv);
  const Value splits = argument(b, &KernelArgs::splits);
  head_kv = grid_x % heads_kv;
  std::tie(sequence, split) = Sequence::of_slot(variant, grid_y, grid_x / heads_kv % splits);
  first_row = (argument(b, &KernelArgs::row_tiles) - 1 - grid_x / heads_kv / splits) * rows_per_tile;
  const Value rows_left = sequence.seqlen_q * argument(b, &KernelArgs::group_size) - first_row;
  rows = select(split < sequence.splits, min(rows_left, rows_per_tile), 0);

  const Value visible = max(row(b.i32(rows_per_tile - 1)).visible_end, 0);
  blocks = split_blocks(visible, keys_per_block, split, max(sequence.splits, 1));
  key_end = min(visible, blocks.end * keys_per_block);
  has_keys = blocks.begin < blocks.end;
}

Row Work::row(Value index) const {
  const Value group_size = argument(index.builder(), &KernelArgs::group_size);
  const Value number = first_row + min(index, rows - 1);
  const Value position = number / group_size;
  return {.exists = index < rows,
          .position = position,
          .head = head_kv * group_size + number % group_size,
          .visible_end = visible_end(causal, position, sequence.seqlen_q, sequence.seqlen_kv)};
}

}  // namespace attune
