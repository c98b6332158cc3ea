// One sequence of the batch: its bounds, which are read on the device, and its share of the splits.
#pragma once

#include "core/kernel_args.h"
#include "templates/tile/tile.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// A sequence as the scheduler finds it.
struct SequenceBounds {
  Value index;
  Value first_split, end_split;                              // Among the launch's. See schedule/splits.h.
  Value first_token, tokens, fitting_tokens, tokens_before;  // Its QueryBounds.
  Value first_key, keys, fitting_keys, first_page;           // Its KeyBounds.
};

struct Sequence {
  // All lanes of a wave must be active, and give the same arguments.
  Sequence(const Variant& variant, const SequenceBounds& bounds);

  // The rows of a tensor that is laid out like Q.
  Value row(TensorArg KernelArgs::* tensor, Value position, Value head) const;

  Value index;
  Value first_token, seqlen_q;
  // Keys count from the first that the key mask keeps, and end with its last.
  Value first_key_token;  // In the sequence's pages, or in packed K and V.
  Value seqlen_kv;
  Value first_place;              // Of the first query, among the keys.
  Value first_column;             // Key 0's place in the caller's masks and bias.
  Value tree_mask, tree_columns;  // The address of its bits, and how many each query has.
  Value page_table;               // The address of its first page id.
  Value splits;                   // That it uses. With 1 it has no partial results.
  Value partials_per_row;
  Value first_partial;  // i64. Where its partial results begin in the workspace, for one head.
};

// With invariant numerics a partial result covers one segment, or one group if the launch has
// splits_own_groups. These give the one that holds a key, and the first key of one.
Value partial_of(Value key);
Value first_key_of_partial(Value partial);

}  // namespace attune::inline kernel_parts
