// The split counts and work lists that are worth timing for a kernel on a Shape.
#pragma once

#include <vector>

#include "core/launch_geometry.h"
#include "core/shape.h"
#include "core/work_list.h"

namespace attune {

// No forward candidate is timed with more.
inline uint64_t max_timed_workspace_bytes(const Problem& problem) {
  return problem.invariant() ? kMaxInvariantWorkspaceBytes : uint64_t{256} << 20;
}

// In the backward pass, those of the kernel for dK and dV.
int64_t unsplit_workgroups(const Kernel& kernel, const Shape& shape);

// Whether its workspace is within max_timed_workspace_bytes, or in the backward pass whether a call would
// use so many splits.
bool can_be_timed(const Kernel& kernel, const Shape& shape, int splits);

// The split counts that are worth timing, in ascending order: those that just fill whole rounds of the chip,
// powers of two, and with invariant numerics those that share out the segments or groups evenly. In
// the backward pass they are divisors of a KV head's query heads.
std::vector<int> split_ladder(const Kernel& kernel, const Shape& shape, int compute_units);
// The same for work lists, from the longest pieces to the shortest. One of the two has a rung.
std::vector<int> list_ladder(const Kernel& kernel, const Shape& shape, int compute_units);

}  // namespace attune
