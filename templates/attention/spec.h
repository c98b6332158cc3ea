// A forward variant in the terms of its target: Q is held, and K and V are streams.
#pragma once

#include "templates/tile/spec.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// Their places in the spec. Where V is read out of K's blocks, it has no stream of its own; in a relay the
// second stream is then K's later channels.
inline constexpr int kHeldQ = 0, kStreamK = 0, kStreamV = 1;

TargetSpec target_spec(const Variant& variant);

}  // namespace attune::inline kernel_parts
