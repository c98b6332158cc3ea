// What the Python binding, which holds its own copy of the runtime, asks of a forward plan beyond attune.h.
#pragma once

#include "attune/attune.h"

namespace attune {

// Whether such a launch is better with a work list, and so makes one unless it is given one.
bool makes_work_list(const attune_plan* plan, int32_t batch, const attune_sequences& queries);
bool appends_by_slot(const attune_plan* plan);

}  // namespace attune
