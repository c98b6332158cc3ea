// The target for AMD's CDNA chips.
#pragma once

#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

Plan cdna_plan(const TargetSpec& spec);
Occupancy cdna_occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand);
std::unique_ptr<Target> make_cdna(Builder& b, const TargetSpec& spec, const Occupancy& occupancy);

}  // namespace attune::inline kernel_parts
