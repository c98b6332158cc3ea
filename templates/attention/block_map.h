// Which blocks a mask function and a block map leave to be computed.
#pragma once

#include "templates/function/intervals.h"

namespace attune::inline kernel_parts {

// Whether sweeps go through a BlockSet, and not through a range.
inline bool skips_blocks(const Problem& problem) {
  return problem.mask_mod || problem.has_block_map() || problem.lists_pages();
}

// By the block map if there is one, and otherwise by the mask function. Each lane may have a box of its own,
// and all must be active.
Cover cover_of(const Problem& problem, const Sequence& sequence, const Box& box);

// The BlockState of one score, as an i32.
Value block_state(const Problem& problem, const Sequence& sequence, Value head, Value query, Value key);

}  // namespace attune::inline kernel_parts
