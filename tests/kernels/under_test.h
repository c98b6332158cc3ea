#pragma once

#include <functional>

#include "core/kernel.h"
#include "tuner/measure/gpu.h"

namespace attune {

// Runs `test` on each kernel that `wanted` accepts, on each device of $ATTUNE_TEST_DEVICES: a list with
// commas, by default both simulated chips. It fails if there is no such kernel.
void for_each_kernel(const std::function<bool(const Kernel&)>& wanted,
                     const std::function<void(const Gpu&, const Kernel&)>& test);

inline bool is_decode(const Kernel& kernel) { return kernel.entry == "attune_decode"; }

}  // namespace attune
