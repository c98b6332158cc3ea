#pragma once

#include "templates/attention/work.h"
#include "templates/tile/sweep.h"

namespace attune::inline kernel_parts {

// Where a work item's Q, K and V are, packed or paged. Unused slots, pages behind the window and unused table
// entries may hold anything, so none is read. The item must have keys, and outlive the result.
Sweep sweep_of(const WorkItem& work);

}  // namespace attune::inline kernel_parts
