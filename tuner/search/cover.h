// Chooses winners as a set, so that a pack has few kernels.
#pragma once

#include <set>
#include <span>
#include <vector>

#include "tuner/search/trials.h"

namespace attune {

// Each Shape has its equally good candidates, the fastest first. Returns one for each. The kernels in `held`
// are in the pack anyway; after those, whichever kernel serves the most Shapes that are left is taken next.
std::vector<Candidate> choose_as_set(std::span<const std::vector<Candidate>> options, std::set<int> held);

}  // namespace attune
