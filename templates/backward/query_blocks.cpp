#include "templates/backward/query_blocks.h"

#include "core/contract.h"
#include "templates/attention/block_map.h"

namespace attune::inline kernel_parts {
namespace {

Box box_of(const Variant& variant, const KeyItem& item, const Range<Value>& bands) {
  const Problem& problem = variant.problem;
  const Band first(problem, item, bands.begin), last(problem, item, bands.end - 1);
  const Value has_one_place = equal(first.first_query, last.first_query);
  const Value end_head = item.first_head + argument(item.first_head.builder(), &BackwardArgs::chain_heads);
  return {.heads = {select(has_one_place, first.head, item.first_head),
                    select(has_one_place, last.head + 1, end_head)},
          .queries = {max(first.first_query, 0),
                      min(last.first_query + band_queries(problem), item.sequence.seqlen_q)},
          .keys = {item.first_key,
                   min(item.first_key + variant.schedule.keys_per_workgroup(), item.sequence.seqlen_kv)}};
}

}  // namespace

QueryBlocks::QueryBlocks(const Variant& variant, const KeyItem& item)
    : problem_(variant.problem),
      item_(item),
      queries_(variant.schedule.queries_per_block),
      per_band_(band_queries(problem_) / queries_),
      visits_(item.bands) {
  if (!skips_blocks(problem_)) return;
  const Value first = item.bands.begin;
  set_.emplace(select(item.exists, item.bands.end - first, 0), [&](const Range<Value>& cell) {
    return cover_of(problem_, item.sequence, box_of(variant, item, {first + cell.begin, first + cell.end}));
  });
  visits_ = {first.builder().i32(0), set_->size()};
}

QueryBlock QueryBlocks::at(Value block) const {
  QueryBlock found{.band = max(visits_.end - 1 - block / per_band_, visits_.begin)};
  if (set_) {
    const BlockSet::Member member = (*set_)[found.band];
    found.band = item_.bands.begin + member.candidate;
    found.is_full = member.is_full;
  }
  const Band whole(problem_, item_, found.band);
  found.rows = {problem_, item_.sequence, item_.head_kv, whole.first_query + offset_in_band(block),
                {},       whole.head};
  return found;
}

}  // namespace attune::inline kernel_parts
