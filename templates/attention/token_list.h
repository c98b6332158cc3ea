// A sequence's listed tokens. Key j is entry j of the first pool's list, and the second pool's entries
// follow. All lanes must be active for what is not about one key.
#pragma once

#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

// How many entries the second pool's list has.
Value second_list_length(Value sequence_index);

// The address of a key's entry.
Value list_entry(const Problem& problem, const Sequence& sequence, Value key);
// Whether that entry, `slot`, is in its pool.
Value is_in_pool(const Problem& problem, const Sequence& sequence, Value key, Value slot);

// A wave reads a list once before its sweep, to learn this.
struct ListSummary {
  Value first_key;  // That is in its pool, or past all keys.
  Value end;        // Just past the last such one, or 0.
  Value count;      // Of them.
};

ListSummary summarize_list(const Problem& problem, const Sequence& sequence);

// Where a listed key's row is. An entry that is skipped gets the row of `stand_in`, which is a key in its
// pool, since no other row is sure to be finite.
class ListedRows {
 public:
  ListedRows(const Problem& problem, const Sequence& sequence, Value head_kv, Value stand_in);

  // Of K, or with `is_v` of a V that is a tensor of its own.
  Value row(bool is_v, Value key, Value slot) const;
  // For records: the address of the row's scales, and whether its fp8 is in OCP's dialect.
  Value scales(Value key, Value slot) const;
  Value is_ocp(Value key, Value slot) const;

 private:
  struct Location {
    Value page, row_in_page, stride_bytes, page_size;
  };
  Value is_second(Value key, Value slot) const;
  Location locate(bool is_v, Value key, Value slot) const;

  Problem problem_;
  Sequence sequence_;
  Value head_kv_, stand_in_, stand_in_slot_;
};

}  // namespace attune::inline kernel_parts
