// Checks of append, merge and the index check, through the C API. Each returns one line on the first thing
// that is wrong, or an empty one.
#pragma once

#include <string>
#include <vector>

#include "core/kernel.h"
#include "core/shape.h"
#include "tuner/verify/gpu.h"

namespace attune {

// Appending changes the new tokens' bytes of the cache, and no others. See can_check_append.
std::string append_failure(const Gpu& gpu, const Kernel& kernel);

// O is [batch, head, token, channel], so that its rows are in the LSE's order.
struct Partial {
  std::vector<float> o, lse;
};

Partial merged(const Gpu& gpu, const Kernel& kernel, const Shape& shape, const Partial& a, const Partial& b,
               bool in_place);

// Merging weighs two random results by their LSEs, also in place.
std::string merge_failure(const Gpu& gpu, const Kernel& kernel);

// The check passes a sound batch, and finds a bad offset or page id, whose sequence alone the launch skips.
// It is not for a Problem that hides_last_keys.
std::string index_check_failure(const Gpu& gpu, const Kernel& kernel);

}  // namespace attune
