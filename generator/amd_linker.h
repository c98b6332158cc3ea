#pragma once

#include <string_view>

#include "generator/code_object.h"

namespace attune {

// Links a relocatable object into a code object that HIP can load, and reads its resources from its metadata.
CodeObject link_amd_code_object(std::string_view relocatable);

}  // namespace attune
