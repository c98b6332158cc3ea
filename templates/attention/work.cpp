#include "templates/attention/work.h"

#include "templates/attention/arguments.h"

namespace attune::inline kernel_parts {
namespace {

RowTile with_list_trimmed(RowTile tile) {
  if (tile.problem.lists_tokens() && !tile.problem.invariant()) tile.sequence.trim_list(tile.problem);
  return tile;
}

}  // namespace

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
    : RowTile(with_list_trimmed(tile)),
      split(split),
      blocks(problem, schedule.keys_per_block,
             {row(split.builder().i32(0)).visible.begin,
              max(row(split.builder().i32(schedule.rows_per_workgroup() - 1)).visible.end, 0)},
             split, sequence) {
  blocks.skip_hidden(*this, split);
}

WorkItem::WorkItem(const Variant& variant)
    : RowTile{variant.problem}, blocks(variant.problem, variant.schedule.keys_per_block) {}

std::vector<Value*> WorkItem::values() {
  Sequence& own = sequence;
  std::vector<Value*> all = blocks.values();
  all.insert(all.end(), {&head_kv, &first_row, &rows, &split, &own.index, &own.first_token, &own.seqlen_kv,
                         &own.first_place, &own.splits, &own.first_partial, &own.partials_per_row});
  if (problem.invariant()) all.push_back(&own.owns_groups);
  if (problem.dropout) all.push_back(&own.first_query);
  const bool has_function = problem.score_mod || problem.mask_mod;
  if (problem.key_mask || problem.tree_mask || problem.bias != BiasType::kNone || has_function)
    all.push_back(&own.first_column);
  if (problem.tree_mask) all.push_back(&own.tree_columns);
  if (has_function) all.insert(all.end(), {&own.given_queries, &own.given_keys});
  if (problem.lists_tokens()) all.insert(all.end(), {&own.first_kept_key, &own.has_holes});
  if (problem.has_second_pool()) all.push_back(&own.first_list_keys);
  return all;
}

// No Problem has both.
Value* WorkItem::address() {
  return problem.tree_mask ? &sequence.tree_mask : problem.lists_tokens() ? &sequence.page_table : nullptr;
}

Values WorkItem::words() const {
  WorkItem copy = *this;
  Values all;
  for (const Value* value : copy.values()) all.push_back(*value);
  if (const Value* address = copy.address())
    std::ranges::copy(address->bits_as(ir::kI32[2]).elements(), std::back_inserter(all));
  return all;
}

WorkItem WorkItem::from_words(const Variant& variant, const std::function<Values(int)>& get) {
  WorkItem item(variant);
  const std::vector<Value*> values = item.values();
  Value* address = item.address();
  const Values words = get(static_cast<int>(values.size()) + (address != nullptr ? 2 : 0));
  for (size_t index = 0; index < values.size(); ++index) *values[index] = words[index];
  if (address != nullptr) *address = concat(std::span(words).last(2)).bits_as(ir::kI64);
  item.blocks.skip_hidden(item, item.split);
  return item;
}

}  // namespace attune::inline kernel_parts
