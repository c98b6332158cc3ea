#pragma once

#include <span>

#include "simulator/checks/findings.h"
#include "simulator/machine/launch.h"

namespace attune::sim {

// Runs the workgroups `selected`, or all if it is empty, on the host's threads.
//
// Of several workgroups that fail, it throws the failure of the first in the grid.
Findings execute(const Launch& launch, std::span<const Dim3> selected, CheckOptions options);

}  // namespace attune::sim
