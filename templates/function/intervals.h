// What a mask function can give over a whole block, found from the bounds of each of its integers.
#pragma once

#include "templates/attention/ranges.h"
#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

// Some of a sequence's scores. No range is empty.
struct Box {
  Range<Value> heads, queries, keys;
};

// Bools. `any` is false only if no score is seen, and `all` is true only if every one is.
struct Cover {
  Value any, all;
};

Cover cover_by_intervals(const expr::Graph& mask, const Sequence& sequence, const Box& box);

}  // namespace attune::inline kernel_parts
