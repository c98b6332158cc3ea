#include "templates/tile/row_addresses.h"

#include "generator/wave.h"

namespace attune::inline kernel_parts {

Values RowAddresses::leaders(Value block) const {
  Value first = blocks_.first_row(block) + first_row_;
  if (plan_.gathered) first = first + plan_.first_row(lane_index(block.builder()));
  Values rows;
  for (int index = 0; index < plan_.rows_per_lane(); index += rows_per_leader())
    rows.push_back(first + plan_.row_offset(index));
  return rows;
}

Value RowAddresses::row_after_leader(int index) const {
  Builder& b = first_row_.builder();
  return plan_.gathered ? b.i32(index) : plan_.first_row(lane_index(b)) + plan_.row_offset(index);
}

// The leader, or one that stands in for it.
Value RowAddresses::readable(Value leader) const {
  if (source_.past_gap) leader = source_.past_gap(leader);
  return min(leader, source_.end - 1) & -(plan_.gathered ? plan_.rows_together : plan_.span);
}

Value RowAddresses::live_rows(Value leader) const {
  const Value rows = min(source_.end - leader, plan_.span);
  return source_.past_gap ? select(equal(readable(leader), leader), rows, 0) : rows;
}

Values RowAddresses::page_entries(Value block) const {
  if (!source_.page_entry) return {};
  Values entries;
  for (Value leader : leaders(block)) entries.push_back(source_.page_entry(readable(leader)));
  return entries;
}

Values RowAddresses::look_up(Value block) const {
  Values pages = page_entries(block);
  for (Value& page : pages) page = block.builder().load_constant(ir::kI32, page);
  return pages;
}

Values RowAddresses::in_pool(Values pages) const {
  for (Value& page : pages) {
    page = unsigned_min(page, source_.last_page);
    // Otherwise it drifts past the step's barrier, and delays the products. A span's id stays scalar.
    if (plan_.gathered) page = pin(page);
  }
  return pages;
}

std::vector<RowAddress> RowAddresses::rows(int stream, int row_bytes, Value block,
                                           const Values& pages) const {
  const RowTensor tensor = source_.tensor(stream);
  RowAddresses own = *this;
  own.source_.end = tensor.end.value_or(source_.end);
  return own.rows_of(tensor, row_bytes, block, pages);
}

std::vector<RowAddress> RowAddresses::rows_of(const RowTensor& tensor, int row_bytes, Value block,
                                              const Values& pages) const {
  const Value stride_bytes = tensor.stride_bytes, matrix = blocks_.matrix ? blocks_.matrix(block) : Value();
  std::vector<RowAddress> rows;
  const Values all = leaders(block);
  for (size_t number = 0; number < all.size(); ++number) {
    const Value leader = bounded() ? all[number] : readable(all[number]);
    const Value base = tensor.address(leader, pages.empty() ? matrix : pages[number]);
    for (int index = 0; index < rows_per_leader(); ++index) {
      const Value row = row_after_leader(index);
      if (bounded()) {
        const Value live = live_rows(leader);
        rows.push_back(
            {base, row * stride_bytes, select(live > 0, (live - 1) * stride_bytes + row_bytes, 0)});
      } else {
        rows.push_back({base, (plan_.gathered ? row : min(row, source_.end - 1 - leader)) * stride_bytes});
      }
    }
  }
  return rows;
}

Values RowAddresses::of_rows(const std::function<Value(Value, Value)>& find, Value block,
                             const Values& pages) const {
  Values found = leaders(block);
  for (size_t number = 0; number < found.size(); ++number)
    found[number] = find(readable(found[number]), pages[number]);
  return found;
}

Values RowAddresses::liveness(Value block) const {
  if (!source_.is_kept && plan_.rows_together == 1) return {};
  Values live;
  for (Value leader : leaders(block)) {
    for (int index = 0; index < rows_per_leader(); ++index) {
      live.push_back(source_.is_kept
                         ? source_.is_kept(min(readable(leader) + row_after_leader(index), source_.end - 1))
                         : (max(leader, source_.past_gap ? readable(leader) : leader) + index < source_.end)
                               .to(ir::kI32));
    }
  }
  return live;
}

}  // namespace attune::inline kernel_parts
