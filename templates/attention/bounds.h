// Where a sequence's queries and keys lie, by the rules that KernelArgs gives for its index arrays. Whatever
// those hold, the `fitting` tokens from the first on are within the tensors. `count` is the caller's word,
// and only places the queries among the keys, so that dropping the tokens that do not fit moves no other.
#pragma once

#include "core/kernel_args.h"
#include "templates/attention/ranges.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

struct QueryBounds {
  explicit QueryBounds(Value index);

  Value first_token, count, fitting;
  Value tokens_before;  // In the whole batch, as if it were packed.
};

struct KeyBounds {
  // Packed sequences may read the same keys, so only what is written stops short of the next one's.
  KeyBounds(const Problem& problem, Value index, bool is_written = false);

  Value first_token;  // In the sequence's pages, or in packed K and V.
  Value count, fitting;
  Value first_page;  // Its entry in an indptr table, and otherwise 0.
};

// Where packed sequences have both offsets and lengths: how many of a sequence's tokens come before the next
// sequence that has any. One that begins earlier is no bound. Compare the result as an unsigned number.
Value short_of_next(uint64_t KernelArgs::* offsets, uint64_t KernelArgs::* lengths, Value index);

// The keys that one page id stands for.
Value page_size(Builder& b, const Problem& problem);

// The address of a sequence's key mask.
Value key_mask_of(Value index);

// From the first key that the key mask keeps to the last. All lanes must be active, with the same arguments.
Range<Value> kept_keys(Value index, Value keys);

}  // namespace attune::inline kernel_parts
