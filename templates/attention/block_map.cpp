#include "templates/attention/block_map.h"

#include "generator/wave.h"

namespace attune::inline kernel_parts {
namespace {

Values map_indices(const Array& map, const Problem& problem, const Sequence& sequence, Value head,
                   Value query, Value key) {
  Values indices = {sequence.index, head, query / problem.block_queries, key / problem.block_keys};
  for (size_t axis = 0; axis < indices.size(); ++axis)
    indices[axis] = unsigned_min(indices[axis], map.sizes[axis] - 1);
  return indices;
}

Value state_at(const Array& map, const Values& indices) {
  return map.address.builder().load(ir::kI8, map.at(indices)).to(ir::kI32);
}

Cover cover_by_map(const Problem& problem, const Sequence& sequence, const Box& box) {
  Builder& b = sequence.index.builder();
  const Array map(b, &FeatureArgs::block_map, 4);
  const Values first =
      map_indices(map, problem, sequence, box.heads.begin, box.queries.begin, box.keys.begin);
  const Values last =
      map_indices(map, problem, sequence, box.heads.end - 1, box.queries.end - 1, box.keys.end - 1);
  Var any(b.constant(ir::kBool, 0)), all(b.constant(ir::kBool, 1)), is_done(b.constant(ir::kBool, 0));
  Vars indices(first);
  b.repeat([&] {
    Values at = indices.get();
    const Value state = state_at(map, at), is_seen = differ(state, static_cast<int>(BlockState::kHidden));
    any.set(any.get() | is_seen);
    all.set(all.get() & (problem.mask_mod ? equal(state, static_cast<int>(BlockState::kFull)) : is_seen));
    // Count on, the last axis fastest.
    Value carries = b.constant(ir::kBool, 1);
    for (size_t axis = at.size() - 1; axis > 0; --axis) {
      const Value wraps = carries & (at[axis] >= last[axis]);
      at[axis] = select(wraps, first[axis], at[axis] + carries.to(ir::kI32));
      carries = wraps;
    }
    indices.set(at);
    is_done.set(is_done.get() | carries);
    // After a loop that lanes leave one by one, ptxas would keep nothing in uniform registers.
    return any_lane(is_done.get() ^ 1);
  });
  return {any.get(), all.get()};
}

}  // namespace

Cover cover_of(const Problem& problem, const Sequence& sequence, const Box& box) {
  if (problem.has_block_map()) return cover_by_map(problem, sequence, box);
  if (problem.mask_mod) return cover_by_intervals(problem.mask_mod.graph(), sequence, box);
  const Value yes = sequence.index.builder().constant(ir::kBool, 1);
  return {yes, yes};
}

Value block_state(const Problem& problem, const Sequence& sequence, Value head, Value query, Value key) {
  const Array map(head.builder(), &FeatureArgs::block_map, 4);
  return state_at(map, map_indices(map, problem, sequence, head, query, key));
}

}  // namespace attune::inline kernel_parts
