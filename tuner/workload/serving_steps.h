// Steps like a serving engine's, with lengths drawn like those of public request traces.
#pragma once

#include <vector>

#include "core/shape.h"

namespace attune {

// Ragged decodes, ragged prompts, and if both are wanted the two mixed. They are the same on every machine,
// so that results can be shared. No sequence is longer than `context`.
std::vector<std::vector<Lengths>> serving_steps(bool decode, bool prefill, int context);

}  // namespace attune
