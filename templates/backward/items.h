// What each workgroup of the backward pass computes, in the order of ItemsArg.
#pragma once

#include "core/backward_args.h"
#include "templates/attention/work.h"

namespace attune::inline kernel_parts {

template <class Field>
Value argument(Builder& b, Field ItemsArg::* field, ir::Site site = ir::Site::current()) {
  return b.argument(argument_type<Field>(), argument_offset(&BackwardArgs::items) + argument_offset(field),
                    site);
}

// A chain and a tile of the launch.
struct Slot {
  // The heaviest tiles go first, which for queries are the last.
  enum class Order { kUp, kDown };
  Slot(Builder& b, Order order);

  Value chain;  // From the launch's first.
  Value tile;
};

// A chain's sequence, and its query heads.
struct Chain {
  Sequence sequence;
  Value head_kv, first_head;
};

// Of a dense batch.
Chain chain_of(const Variant& variant, const Slot& slot);

// Which queries a band has.
struct Band {
  Band(const Problem& problem, const Chain& chain, Value number);

  Value first_query;  // It may lie before the sequence, so that left padding moves no query within its band.
  Value head;
};

// A tile of dQ's rows. It may have none.
WorkItem row_item(Builder& b, const Variant& variant);

// A tile of keys, and what this launch does for it.
struct KeyItem : Chain {
  KeyItem(Builder& b, const Variant& variant, bool spills);

  Slot slot;
  Value first_key;
  Range<Value> bands;  // That this pass sweeps.
  Value exists;        // Otherwise there is nothing to do, and what follows has no meaning.
  Value partials;      // How many earlier partial results the sums begin with.
  Value is_complete;   // Whether they are then the gradients, and not a partial result.

 private:
  struct Located;
  KeyItem(const Variant& variant, bool spills, const Located& located);
};

}  // namespace attune::inline kernel_parts
