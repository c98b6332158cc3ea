// What a variant needs of the chip.
#pragma once

#include "templates/attention/totals.h"
#include "templates/tile/plan.h"

namespace attune::inline kernel_parts {

struct Footprint : Occupancy {
  TotalPlace group_place;  // With invariant numerics, of the current group's total.
  // Where in shared memory the waves that share their weights exchange them.
  int maxima_offset_bytes = 0, weights_offset_bytes = 0;
};

Footprint footprint(const Variant& variant);

}  // namespace attune::inline kernel_parts
