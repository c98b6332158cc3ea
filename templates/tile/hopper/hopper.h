// The targets for NVIDIA's Hopper.
#pragma once

#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

Plan hopper_plan(const TargetSpec& spec);
Occupancy hopper_occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand);

// Products by wgmma, for kWgmmaRows, and by mma.sync, for 16 matrix rows.
std::unique_ptr<Target> make_hopper_wgmma(Builder& b, const TargetSpec& spec, const Occupancy& occupancy);
std::unique_ptr<Target> make_hopper_mma(Builder& b, const TargetSpec& spec, const Occupancy& occupancy);

// The rings' barriers, which end the shared memory: for each stage of a stream, and for two of a held matrix.
// Before them come a broadcast's barriers and its value, and the same for a post.
inline constexpr int kBroadcastBytes = 32, kMostPostedWords = 32, kPostBytes = 16 + 4 * kMostPostedWords;
int barrier_bytes(const TargetSpec& spec);

}  // namespace attune::inline kernel_parts
