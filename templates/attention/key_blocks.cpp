#include "templates/attention/key_blocks.h"

namespace attune::inline kernel_parts {
namespace {

// With invariant numerics a split takes whole partial results.
Range<Value> split_blocks(const Problem& problem, const Range<Value>& keys, int keys_per_block, Value split,
                          const Allotment& allotment) {
  const Value splits = max(allotment.splits, 1), groups = allotment.owns_groups;
  const Range<Value> all = {keys.begin / keys_per_block, ceil_div(keys.end, keys_per_block)};
  // A division takes long, and most launches have no splits.
  const auto share = [&](const Range<Value>& whole) {
    return either<Range<Value>>(
        splits > 1, [&] { return share_of(whole, split, splits); }, [&] { return whole; });
  };
  if (!problem.invariant()) return share(all);
  const Range<Value> own =
      share({partial_of(keys.begin, groups), partial_of(max(keys.end - 1, 0), groups) + 1});
  return {max(first_key_of_partial(own.begin, groups) / keys_per_block, all.begin),
          min(first_key_of_partial(own.end, groups) / keys_per_block, all.end)};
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
    begin = begin - select(equal(split, 0), sink_blocks, 0);
  }
}

std::vector<Value*> KeyBlocks::values() {
  if (problem_.sink_tokens == 0) return {&begin, &end};
  return {&begin, &end, &first_window_block_, &skipped_blocks_};
}

Value KeyBlocks::first_key(Value block) const {
  if (problem_.sink_tokens > 0) block = select(block < first_window_block_, block - skipped_blocks_, block);
  return block * keys_per_block_;
}

}  // namespace attune::inline kernel_parts
