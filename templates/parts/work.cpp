#include "templates/parts/work.h"

#include "templates/parts/arguments.h"

namespace attune {

Work::Work(const Variant& variant, Value grid_x, Value grid_y)
    : causal(variant.problem.causal), sequence(grid_y) {
  Builder& b = grid_x.builder();
  const int rows_per_tile = variant.schedule.rows_per_workgroup();
  const int keys_per_block = variant.schedule.keys_per_block;

  const Value heads_kv = argument(b, &KernelArgs::heads_kv);
  const Value splits = argument(b, &KernelArgs::splits);
  head_kv = grid_x % heads_kv;
  split = grid_x / heads_kv % splits;
  first_row = (argument(b, &KernelArgs::row_tiles) - 1 - grid_x / heads_kv / splits) * rows_per_tile;

  const Value cu_seqlens_q = argument(b, &KernelArgs::cu_seqlens_q);
  first_token = load_index(cu_seqlens_q, sequence);
  // The workspace has room only for the tokens that were declared.
  seqlen_q =
      min(load_index(cu_seqlens_q, sequence + 1), argument(b, &KernelArgs::max_tokens_q)) - first_token;
  rows = min(seqlen_q * argument(b, &KernelArgs::group_size) - first_row, rows_per_tile);

  if (variant.problem.paged()) {
    seqlen_kv = load_index(argument(b, &KernelArgs::seq_lens), sequence);
  } else {
    const Value cu_seqlens_k = argument(b, &KernelArgs::cu_seqlens_k);
    first_key_token = load_index(cu_seqlens_k, sequence);
    seqlen_kv = load_index(cu_seqlens_k, sequence + 1) - first_key_token;
  }

  const Value visible = max(row(b.i32(rows_per_tile - 1)).visible_end, 0);
  blocks = split_blocks(visible, keys_per_block, split, splits);
  key_end = min(visible, blocks.end * keys_per_block);
  has_keys = blocks.begin < blocks.end;
}

Row Work::row(Value index) const {
  const Value group_size = argument(index.builder(), &KernelArgs::group_size);
  const Value number = first_row + min(index, rows - 1);
  const Value position = number / group_size;
  return {.exists = index < rows,
          .token = first_token + position,
          .head = head_kv * group_size + number % group_size,
          .visible_end = visible_end(causal, position, seqlen_q, seqlen_kv)};
}

}  // namespace attune
