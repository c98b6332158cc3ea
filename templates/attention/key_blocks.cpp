#include "templates/attention/key_blocks.h"

#include "templates/attention/block_map.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {
namespace {

// A division takes long, and most launches have no splits.
Range<Value> share(const Range<Value>& whole, Value split, const Allotment& allotment) {
  const Value splits = max(allotment.splits, 1);
  return either<Range<Value>>(
      splits > 1, [&] { return share_of(whole, split, splits); }, [&] { return whole; });
}

// Otherwise splits share the candidates, and each then skips among its own.
bool splits_share_visits(const Problem& problem) { return skips_blocks(problem) && !problem.invariant(); }

// With invariant numerics a split takes whole partial results.
Range<Value> split_blocks(const Problem& problem, const Range<Value>& keys, int keys_per_block, Value split,
                          const Allotment& allotment) {
  const Value groups = allotment.owns_groups;
  const Range<Value> all = {keys.begin / keys_per_block, ceil_div(keys.end, keys_per_block)};
  if (splits_share_visits(problem)) return all;
  if (!problem.invariant()) return share(all, split, allotment);
  const Range<Value> own =
      share({partial_of(keys.begin, groups), partial_of(max(keys.end - 1, 0), groups) + 1}, split, allotment);
  return {max(first_key_of_partial(own.begin, groups) / keys_per_block, all.begin),
          min(first_key_of_partial(own.end, groups) / keys_per_block, all.end)};
}

Box box_of(const RowTile& tile, const Range<Value>& keys) {
  Builder& b = tile.rows.builder();
  const Row first = tile.row(b.i32(0)), last = tile.row(tile.rows - 1);
  const Value group_size = argument(b, &KernelArgs::group_size),
              is_one_token = equal(first.position, last.position);
  return {.heads = {select(is_one_token, first.head, tile.head_kv * group_size),
                    select(is_one_token, last.head + 1, (tile.head_kv + 1) * group_size)},
          .queries = {first.position, last.position + 1},
          .keys = keys};
}

}  // namespace

KeyBlocks::KeyBlocks(const Problem& problem, int keys_per_block, Range<Value> visible, Value split,
                     const Allotment& allotment)
    : keys(visible), problem_(problem), keys_per_block_(keys_per_block) {
  if (has_left_bound(problem)) {
    const Value only_sinks = keys.begin >= keys.end;
    keys = {select(only_sinks, 0, keys.begin),
            select(only_sinks, min(keys.end, problem.sink_tokens), keys.end)};
  }
  const Range<Value> own = split_blocks(problem, keys, keys_per_block, split, allotment);
  begin = own.begin;
  end = own.end;
  keys.end = min(keys.end, end * keys_per_block);
  if (problem.sink_tokens > 0) {
    first_window_block_ = keys.begin / keys_per_block;
    const Value sink_blocks = min(first_window_block_, ceil_div(problem.sink_tokens, keys_per_block));
    skipped_blocks_ = first_window_block_ - sink_blocks;
    begin = begin - (splits_share_visits(problem) ? sink_blocks : select(equal(split, 0), sink_blocks, 0));
  }
  candidates_ = {begin, end};
}

std::vector<Value*> KeyBlocks::values() {
  std::vector<Value*> all = {&begin, &end};
  if (skips_blocks(problem_)) all = {&candidates_.begin, &candidates_.end, &keys.begin, &keys.end};
  if (problem_.sink_tokens > 0) all.insert(all.end(), {&first_window_block_, &skipped_blocks_});
  return all;
}

void KeyBlocks::skip_hidden(const RowTile& tile, Value split) {
  if (!skips_blocks(problem_)) return;
  Builder& b = split.builder();
  sequence_ = tile.sequence.index;
  head_kv_ = tile.head_kv;
  if (problem_.lists_pages()) {
    const Value entries = Array(b, &FeatureArgs::page_lists, 3).sizes.back();
    candidates_ = {b.i32(0), select(keys.end > 0, entries * (problem_.page_size / keys_per_block_), 0)};
  }
  set_.emplace(select(tile.rows > 0, candidates_.end - candidates_.begin, 0), [&](const Range<Value>& cell) {
    return cover_of_cell(tile, {candidates_.begin + cell.begin, candidates_.begin + cell.end});
  });
  Range<Value> own{b.i32(0), set_->size()};
  if (splits_share_visits(problem_)) own = share(own, split, tile.sequence);
  begin = own.begin;
  end = own.end;
}

Cover KeyBlocks::cover_of_cell(const RowTile& tile, const Range<Value>& cell) const {
  const Sequence& sequence = tile.sequence;
  const Value first = first_key_of_candidate(cell.begin);
  if (problem_.lists_pages()) {
    const Value is_visible =
        (first < keys.end) & ((first + keys_per_block_ > keys.begin) | (first < problem_.sink_tokens));
    return {is_visible | (cell.end - cell.begin > 1),
            first.builder().constant(ir::kBool, !problem_.mask_mod)};
  }
  const Value last = first_key_of_candidate(cell.end - 1);
  Cover cover =
      cover_of(problem_, sequence, box_of(tile, {first, min(last + keys_per_block_, sequence.seqlen_kv)}));
  if (!problem_.invariant()) return cover;
  // Combine reads every partial result in a row's range, so each must be begun.
  const Value before = partial_of(first_key_of_candidate(cell.begin - 1), sequence.owns_groups);
  const Value begins_partial =
      equal(cell.begin, candidates_.begin) | differ(before, partial_of(last, sequence.owns_groups));
  cover.any = cover.any | ((sequence.splits > 1) & begins_partial);
  return cover;
}

Value KeyBlocks::first_key_of_candidate(Value candidate) const {
  if (problem_.lists_pages()) {
    const int per_page = problem_.page_size / keys_per_block_;
    const Array lists(candidate.builder(), &FeatureArgs::page_lists, 3);
    // A shared axis has a stride of 0.
    const Value entry =
        lists.at({sequence_, head_kv_, unsigned_min(candidate / per_page, lists.sizes.back() - 1)});
    const Value page = candidate.builder().load_constant(ir::kI32, entry);
    return (unsigned_min(page, ceil_div(keys.end, problem_.page_size)) * per_page + candidate % per_page) *
           keys_per_block_;
  }
  if (problem_.sink_tokens > 0)
    candidate = select(candidate < first_window_block_, candidate - skipped_blocks_, candidate);
  return candidate * keys_per_block_;
}

Value KeyBlocks::stand_in(Value key) const {
  const Value in_window = max(key, keys.begin);
  if (problem_.sink_tokens == 0) return in_window;
  if (!problem_.lists_pages()) return select(key < problem_.sink_tokens, key, in_window);
  // Only the key's own page is known to be listed, and another may hold anything.
  const Value is_before_window = key < keys.begin - keys.begin % problem_.page_size;
  return select((key < problem_.sink_tokens) | is_before_window, min(key, problem_.sink_tokens - 1),
                in_window);
}

KeyBlock KeyBlocks::at(Value block) const {
  if (!set_) return {block};
  const BlockSet::Member member = (*set_)[block];
  const Value first = first_key_of_candidate(candidates_.begin + member.candidate);
  return {block, select(block < end, first, round_up(keys.end, keys_per_block_)), member.is_full};
}

Value KeyBlocks::first_key(const KeyBlock& block) const {
  return block.first_key ? *block.first_key : first_key_of_candidate(block.number);
}

}  // namespace attune::inline kernel_parts
