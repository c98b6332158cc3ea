// Running a kernel and comparing it with the reference. Each throws DeviceError if the kernel faults.
#pragma once

#include <functional>

#include "runtime/loaded_kernel.h"
#include "tuner/verify/cases.h"
#include "tuner/verify/gpu.h"
#include "tuner/verify/reference.h"

namespace attune {

// Every row of one case. The failure begins with the case's description.
Accuracy check(const Gpu& gpu, const LoadedKernel& kernel, const Case& spec);
Accuracy check(const Gpu& gpu, const Kernel& kernel, const Case& spec);

// The worst errors over the kernel's edge_cases, which stop at the first failure.
Accuracy check_edges(const Gpu& gpu, const LoadedKernel& kernel);

// A few rows of a launch at full size: the first, the last, and one between. `before_launch` is called once
// the inputs are on the device, which may take long. The simulator runs only those rows' workgroups, or in
// the backward pass a smaller Shape.
Accuracy check_sampled(const Gpu& gpu, const LoadedKernel& kernel, const Shape& shape, int splits,
                       const std::function<void()>& before_launch = nullptr);

}  // namespace attune
