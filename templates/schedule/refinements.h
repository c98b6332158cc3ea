// The legality rule for the keys of a Schedule that refine its tiling. A key is refused where it would change
// nothing, so that two legal Schedules are two kernels.
#pragma once

#include "templates/schedule/reason.h"
#include "templates/variant.h"

namespace attune {

// The variant's tiling is legal.
Reason why_not_refined(const Variant& variant);

}  // namespace attune
