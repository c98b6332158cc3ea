// Compares an AMD GPU's bits with the simulator's, on inputs for which the simulator claims to be exact.
//
// It makes no claim for exp2, log2 and the reciprocal. So these inputs give exp2 only whole numbers, and the
// other two only powers of two. It claims the rounding of gfx942's matrix instructions, which get random
// values there. gfx950's get multiples of 1/2, whose sums need no rounding.
#pragma once

#include <optional>
#include <string>

#include "core/kernel.h"
#include "tuner/verify/gpu.h"

namespace attune {

// Not if a feature changes the scores or scales the keys or weights, or in the forward pass hides keys by
// place.
bool has_exact_inputs(const Problem& problem);

// One line on the first bit that differs, or nothing.
std::optional<std::string> difference_from_simulator(const Gpu& gpu, const Gpu& simulator,
                                                     const Kernel& kernel);

}  // namespace attune
