#pragma once

#include <string>

#include "simulator/timing/estimate.h"

namespace attune::sim {

// The estimate as the JSON object that docs/simulator.md describes.
std::string profile_json(const Chip& chip, const Kernel& kernel, const Estimate& estimate);

}  // namespace attune::sim
