// Where a sequence's queries and keys lie, by the rules that KernelArgs gives for its index arrays.
#pragma once

#include "templates/attention/ranges.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

struct QueryBounds {
  explicit QueryBounds(Value index);

  Value first_token, count;
  Value tokens_before;  // In the whole batch, as if it were packed.
};

struct KeyBounds {
  KeyBounds(const Problem& problem, Value index);

  Value first_token;  // In the sequence's pages, or in packed K and V.
  Value count;
  Value first_page;  // Its entry in an indptr table, and otherwise 0.
};

Value page_size(Builder& b, const Problem& problem);

// The address of a sequence's key mask.
Value key_mask_of(Value index);

// From the first key that the key mask keeps to the last. All lanes must be active, with the same arguments.
Range<Value> kept_keys(Value index, Value keys);

}  // namespace attune::inline kernel_parts
