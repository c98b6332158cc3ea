// One sequence of the batch: its bounds, which are read on the device, and its share of the splits.
#pragma once

#include "templates/parts/tile.h"
#include "templates/variant.h"

namespace attune {

// A launch has `splits` slots for each sequence. Where the Schedule balances them and the lengths differ
// much, the slots are dealt again in proportion to length, at least one to each sequence.
//
// All lanes of a wave must be active, and give the same arguments.
struct Sequence {
  static Sequence at(const Variant& variant, Value index);
  // The sequence that works in the slot grid_y * splits + grid_split, and which of its splits that is.
  static std::pair<Sequence, Value> of_slot(const Variant& variant, Value grid_y, Value grid_split);

  Value index;
  Value first_token, seqlen_q;
  Value first_key_token;  // In packed K and V.
  Value seqlen_kv;
  Value splits;         // That it uses: at most one for each block of keys. With 1 it has no partial results.
  Value first_partial;  // i64. Where its partial results begin in the workspace, in tokens.
};

}  // namespace attune
