#include "templates/attention/work.h"

#include "templates/attention/arguments.h"

namespace attune::inline kernel_parts {

Row RowTile::row(Value index) const {
  if (only_head) {
    const Value position = min(max(first_row + index, 0), sequence.seqlen_q - 1);
    return {.exists = equal(position, first_row + index),
            .position = position,
            .head = *only_head,
            .visible = visible_keys(problem, sequence.first_place + position, sequence.seqlen_kv)};
  }
  const Value group_size = argument(index.builder(), &KernelArgs::group_size);
  const Value number = first_row + min(index, rows - 1);
  const Value position = divide(number, &KernelArgs::by_group_size);
  return {.exists = index < rows,
          .position = position,
          .head = (head_kv - position) * group_size + number,
          .visible = visible_keys(problem, sequence.first_place + position, sequence.seqlen_kv)};
}

WorkItem::WorkItem(const Schedule& schedule, const RowTile& tile, Value split)
    : RowTile(tile),
      split(split),
      blocks(problem, schedule.keys_per_block,
             {row(split.builder().i32(0)).visible.begin,
              max(row(split.builder().i32(schedule.rows_per_workgroup() - 1)).visible.end, 0)},
             split, sequence) {}

}  // namespace attune::inline kernel_parts
