#include "templates/attention/mask.h"

#include <cmath>

#include "generator/wave.h"
#include "templates/attention/bounds.h"
#include "templates/attention/function_mask.h"
#include "templates/attention/token_list.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kWordBits = 32;

}  // namespace

Mask::Mask(const RowTile& work, const Coordinates& coordinates, Value first_row, const Values& signs)
    : work_(work), where_(coordinates), first_row_(first_row), signs_(signs) {
  Builder& b = first_row.builder();
  const bool needs_rows = !where_.keys_are_rows || work.problem.tree_mask;
  for (int query = 0; needs_rows && query < where_.lane_queries(); ++query)
    rows_.push_back(work.row(first_row + where_.query(lane_index(b), query)));
  seen_by_all_ = {work.row(first_row + (where_.queries - 1)).visible.begin, work.row(first_row).visible.end};
  // Where the sums are the keys', a query that only fills up the tile must see none.
  if (where_.keys_are_rows) {
    const Value is_whole = work.row(first_row).exists & work.row(first_row + (where_.queries - 1)).exists;
    seen_by_all_.end = select(is_whole, seen_by_all_.end, 0);
  }
  if (signs.empty()) return;
  Value has_sign = differ(signs[0], 1);
  for (Value sign : signs) has_sign = has_sign | differ(sign, 1);
  // Only in fp8 can the rows' scales differ. But the vote also keeps the bound out of a vector register.
  seen_by_all_.end = select(any_lane(has_sign), 0, seen_by_all_.end);
}

Tile Mask::apply(const Tile& scores, Value first_key, std::optional<Value> is_full) const {
  Builder& b = first_key.builder();
  const Problem& problem = work_.problem;
  const std::vector<Values> kept = kept_bits(first_key);
  Value touched = first_key + where_.keys > seen_by_all_.end;
  if (has_left_bound(problem)) touched = touched | (first_key < seen_by_all_.begin);
  if (!kept[0].empty()) {
    Value all = b.i32(-1);
    for (const Values& words : kept) {
      for (Value word : words) all = all & word;
    }
    touched = touched | any_lane(differ(all, -1));
  }

  TileVar result(scores);
  b.when(b.rarely(touched), [&] {
    const Value lane_key = where_.first_key(lane_index(b));
    // The pin keeps the keys' ranges in this branch. They would otherwise hold registers throughout the
    // sweep.
    const auto in_range =
        where_.keys_are_rows ? by_key(pin(first_key + lane_key)) : by_query(first_key + lane_key);
    Tile masked = scores;
    for (int query = 0; query < where_.lane_queries(); ++query) {
      for (int key = 0; key < where_.lane_keys(); ++key) {
        const int offset = where_.key_offset(key);
        Value seen = in_range(query, key);
        if (!kept[query].empty()) {
          seen = seen &
                 differ(kept[query][offset / kWordBits] >> lane_key & int64_t{1} << offset % kWordBits, 0);
        }
        Value& score = where_.at(masked, query, key);
        score = select(seen, signs_.empty() ? score : score * signs_[query], -INFINITY);
      }
    }
    result.set(masked);
  });
  if (is_full && (problem.mask_mod || problem.has_block_map())) {
    // What the function makes of the rows would otherwise hold registers throughout the sweep.
    b.when(b.rarely(*is_full ^ 1), [&] {
      without_hoisting(
          b, [&] { result.set(masked_by_function(work_, where_, first_row_, first_key, result.get())); });
    });
  }
  return result.get();
}

Mask::InRange Mask::by_query(Value first_key) const {
  std::vector<Range<Value>> keys;
  keys.reserve(rows_.size());
  for (const Row& row : rows_) keys.push_back({row.visible.begin - first_key, row.visible.end - first_key});
  return [=, this](int query, int key) {
    const Problem& problem = work_.problem;
    const int offset = where_.key_offset(key);
    const Value before_end = keys[query].end > offset;
    if (!has_left_bound(problem)) return before_end;
    const Value after_begin = keys[query].begin <= offset;
    return before_end &
           (problem.sink_tokens > 0 ? after_begin | (first_key < problem.sink_tokens - offset) : after_begin);
  };
}

// The tile's rows are one head's queries, in order.
Mask::InRange Mask::by_key(Value first_key) const {
  const Sequence& sequence = work_.sequence;
  const Value first_place =
      sequence.first_place + work_.first_row + first_row_ + where_.query(lane_index(first_key.builder()), 0);
  std::vector<Range<Value>> queries;
  for (int index = 0; index < where_.lane_keys(); ++index) {
    const Value key = first_key + where_.key_offset(index);
    const Range<Value> places = places_that_see<Value>(
        work_.problem, {key, key + 1}, {sequence.first_place, sequence.first_place + sequence.seqlen_q});
    // Held to the tile, so that the differences cannot overflow.
    const auto within = [&](Value place) {
      return min(max(place, first_place), first_place + where_.queries) - first_place;
    };
    queries.push_back({within(places.begin), select(key < sequence.seqlen_kv, within(places.end), 0)});
  }
  return [=, this](int query, int key) {
    const int offset = where_.layout.column_offset(query);
    return (queries[key].begin <= offset) & (queries[key].end > offset);
  };
}

std::vector<Values> Mask::kept_bits(Value first_key) const {
  Builder& b = first_key.builder();
  const Sequence& sequence = work_.sequence;
  const int words = ceil_div(where_.keys, kWordBits);
  Values by_key = work_.problem.lists_tokens() ? listed_bits(first_key) : Values{};
  while (work_.problem.key_mask && std::ssize(by_key) < words) {
    const Value key = min(first_key + by_key.size() * kWordBits + lane_index(b), sequence.seqlen_kv - 1);
    const Value byte = b.load(ir::kI8, step(key_mask_of(sequence.index), sequence.first_column + key, 1));
    for (Value word : ballot(differ(byte, 0))) by_key.push_back(word);
  }
  std::vector<Values> kept(where_.lane_queries(), by_key);
  if (!work_.problem.tree_mask) return kept;
  for (size_t query = 0; query < kept.size(); ++query) {
    kept[query].resize(words, b.i32(-1));
    for (int word = 0; word < words; ++word) {
      kept[query][word] = kept[query][word] & tree_word(query, first_key + word * kWordBits);
    }
  }
  return kept;
}

// Most lists have no holes, and on AMD a load here would wait for all the blocks that are on their way.
Values Mask::listed_bits(Value first_key) const {
  Builder& b = first_key.builder();
  const Sequence& sequence = work_.sequence;
  const size_t words = ceil_div(where_.keys, kWordBits);
  Vars bits(Values(words, b.i32(-1)));
  b.when(b.rarely(sequence.has_holes > 0), [&] {
    Values found;
    while (found.size() < words) {
      const Value key = min(first_key + found.size() * kWordBits + lane_index(b), sequence.seqlen_kv - 1);
      const Value slot = b.load(ir::kI32, list_entry(work_.problem, sequence, key));
      std::ranges::copy(ballot(is_in_pool(work_.problem, sequence, key, slot)), std::back_inserter(found));
    }
    bits.set(found);
  });
  return bits.get();
}

// 32 of a query's bits. They begin at any bit of a byte, and no byte past the query's last may be read.
Value Mask::tree_word(int query, Value first_key) const {
  Builder& b = first_key.builder();
  const Sequence& sequence = work_.sequence;
  const Value row_bit =
      step(sequence.first_column.to(ir::kI64), rows_[query].position, sequence.tree_columns.to(ir::kI64));
  const Value row = sequence.tree_mask + row_bit / 8, lead = row_bit.to(ir::kI32) % 8;
  const Value first_bit = lead + first_key, last_byte = (lead + sequence.seqlen_kv - 1) / 8;
  Value bits = b.constant(ir::kI64, 0);
  for (int byte = 0; byte <= kWordBits / 8; ++byte) {
    bits = bits | b.load(ir::kI8, step(row, min(first_bit / 8 + byte, last_byte), 1)).to(ir::kI64)
                      << 8 * byte;
  }
  return (bits >> (first_bit % 8).to(ir::kI64)).to(ir::kI32);
}

}  // namespace attune::inline kernel_parts
