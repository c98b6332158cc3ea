#pragma once

#include <vector>

#include "tuner/verify/gpu.h"
#include "tuner/verify/placement.h"

namespace attune {

// Puts on the device all that a kernel reads beside Q, K, V and the bias, and names it in `call`, with the
// scalars. Descales that are all 1 are left out, and values that agree along an axis get a stride of 0.
std::vector<Buffer> upload_small_arrays(const Gpu& gpu, const Inputs& inputs, const Layout& layout,
                                        Call& call);

}  // namespace attune
