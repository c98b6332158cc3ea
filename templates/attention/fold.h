// A row's result over some of its keys, and how such results are joined.
#pragma once

#include <limits>
#include <span>

#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

// The reference of a row that has seen no key. It is finite, so that differences of references are never NaN.
inline constexpr float kEmptyReference = std::numeric_limits<float>::lowest();

// With each key's weight exp(score - reference): the sum of the weights, and some channels of the weighted
// sum of V. An empty row has kEmptyReference and zeros.
struct RowState {
  Value reference;
  Value sum;
  Values output;
};

// A state as one list, and back.
Values flatten(const RowState& state);
RowState unflatten(const Values& all);

// The state over all the keys of `parts`, which hold the same channels. A finite part with a reference of
// -inf counts for nothing.
RowState fold(std::span<const RowState> parts);

// The invariant contract's fold: `later` goes into `total`. The total keeps its reference unless later's is
// much larger, so that it seldom has to be rescaled. An empty `later` changes no bit, nor does a finite one
// with a reference of -inf. If `total` is of either kind, the result is `later`.
class OrderedFold {
 public:
  OrderedFold(const RowState& total, const RowState& later);

  Value rescales() const;
  // The fold is added(rescaled(total), later), and the inner call changes nothing unless `rescales`.
  RowState rescaled(RowState total) const;
  RowState added(RowState total, const RowState& later) const;

 private:
  Value reference_, total_weight_, later_weight_;
};

inline RowState fold_onto(const RowState& total, const RowState& later) {
  const OrderedFold step(total, later);
  return step.added(step.rescaled(total), later);
}

}  // namespace attune::inline kernel_parts
