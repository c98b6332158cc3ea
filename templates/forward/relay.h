// Prefill for heads whose output one wave cannot hold. Of the waves that have the same rows and divide V's
// channels, the first weighs the keys, and hands the weights to the other through shared memory.
#pragma once

#include "templates/forward/kernel.h"

namespace attune::inline kernel_parts {

// The shared memory that this takes.
int relay_bytes(const Variant& variant);

void sweep_in_relay(const Variant& variant, Target& target, const Qkv& qkv, const WorkItem& work,
                    Attention& attention);

}  // namespace attune::inline kernel_parts
