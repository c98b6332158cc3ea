// One sequence of the batch: its bounds, which are read on the device, and its share of the splits.
#pragma once

#include "templates/attention/arguments.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// A sequence's QueryBounds and KeyBounds.
struct SequenceBounds {
  static SequenceBounds read(const Problem& problem, Value index);

  // The queries that are computed and the keys that may be read, and the first query's place among the keys.
  Value queries() const;
  Value columns() const;
  Value first_place(const Problem& problem) const;

  Value index;
  Value first_token, tokens, fitting_tokens, tokens_before;
  Value first_key, keys, fitting_keys, first_page;
};

// What a launch gives to the rows of a sequence, or of one of its tiles.
struct Allotment {
  Value splits;
  // In the workspace. This is where those of token 0 and head 0 would be, modulo 2^32.
  Value first_partial;
  Value partials_per_row;
  Value owns_groups;  // 1 or 0. See KernelArgs::splits_own_groups.
};

struct Sequence : Allotment {
  Sequence() = default;  // For WorkItem::from_words.
  // A whole one, with no splits.
  Sequence(const Variant& variant, Value index);
  // It uses no more splits than it has a use for, and with 1 it has no partial results. All lanes of a wave
  // must be active, and give the same arguments.
  Sequence(const Variant& variant, const SequenceBounds& bounds, const Allotment& allotment);

  // For token lists: reads the list, drops the skipped entries at its end, and sets the last two members.
  // With invariant numerics the constructor has done so, since combine must then count the same keys.
  void trim_list(const Problem& problem);

  // The rows of a tensor that is laid out like Q.
  template <class Args>
  Value row(TensorArg Args::* tensor, Value position, Value head) const {
    const Tensor whole(index.builder(), tensor);
    return step(whole.row(first_token + position, head), index, whole.outer_stride_bytes);
  }
  // The same for LSE, and for a tensor that is laid out like unpaged K.
  Value lse(Value position, Value head) const { return lse_address(index, first_token + position, head); }
  template <class Args>
  Value key_row(TensorArg Args::* tensor, Value key, Value head_kv) const {
    const Tensor whole(index.builder(), tensor);
    return step(whole.row(first_key_token + key, head_kv), index, whole.outer_stride_bytes);
  }

  Value index;
  Value first_token, seqlen_q;
  // The queries before this one are taken for left padding. See core/dropout.h.
  Value first_query;
  // Keys count from the first that the key mask keeps, and end with its last.
  Value first_key_token;  // In the sequence's pages, or in packed K and V.
  Value seqlen_kv;
  Value first_place;                // Of the first query, among the keys.
  Value first_column;               // Key 0's place in the caller's masks and bias.
  Value tree_mask, tree_columns;    // The address of its bits, and how many each query has.
  Value page_table;                 // The address of its first page id.
  Value given_queries, given_keys;  // The caller's lengths, which functions see.

  Value first_list_keys;  // With a second pool, whose list follows these.
  Value first_kept_key;   // Of a token list.
  Value has_holes;        // 1 if an entry before its end is skipped, and otherwise 0.
};

// With invariant numerics a partial result covers one segment, or one group if the splits own groups. These
// give the one that holds a key, and the first key of one.
Value partial_of(Value key, Value owns_groups);
Value first_key_of_partial(Value partial, Value owns_groups);

}  // namespace attune::inline kernel_parts
