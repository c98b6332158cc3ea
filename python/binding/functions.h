// Score and mask functions, what they capture, and block maps.
#pragma once

#include "device.h"
#include "geometry.h"

namespace attune::binding {

// Raises ValueError at a fault in the text. A text that was met lately is not parsed again.
Expression parse_function(const char* name, std::string_view text);

// Raises ValueError unless the captures are just those that the functions name, and the block map fits.
void check_functions(const Inputs& inputs);
// The texts are canonical and are never freed, so equal functions give descriptions with equal bytes.
void describe_functions(const Options& options, attune_plan_desc& desc);
void bind_functions(Launcher& launcher, const Options& options, attune_launch_args& args);

}  // namespace attune::binding
