// The kernels that serve where nothing was tuned.
#pragma once

#include <string>
#include <vector>

#include "tuner/toolchain.h"

namespace attune {

// For each of a template's defaults, the recipes that may give it, in order of preference. The first list is
// all the ranked ones. Prefill also has those of each smaller tile: a short prompt has too few large tiles to
// fill a chip.
std::vector<std::vector<Recipe>> ways_to_defaults(const Toolchain& toolchain, Arch arch,
                                                  const Problem& problem, const std::string& template_name);

// The ranked recipes of a Shape's templates, in turns. The first is the default that a plan would take for it
// on the architecture's largest chip.
std::vector<Recipe> ranked_recipes(const Toolchain& toolchain, Arch arch, const Problem& problem,
                                   const Shape& shape);

}  // namespace attune
