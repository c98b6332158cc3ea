// What can be read from a Schedule's name without the templates, which a worker does not have.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/kernel.h"

namespace attune {

// Each key's value. A name leaves out the keys that are at their defaults.
using Knobs = std::map<std::string, std::string>;
Knobs knobs_of(std::string_view schedule);

// Whether the kernel differs from another of its space only in launches of the other kind: it has a key for
// the grid's order and `splits` is listed, or one for work lists and `splits` is not.
bool is_twin_with(const Kernel& kernel, int splits);

}  // namespace attune
