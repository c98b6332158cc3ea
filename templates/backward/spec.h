// The backward pass's kernels in the terms of their target, and what each needs of the chip.
#pragma once

#include <optional>
#include <string>

#include "templates/tile/plan.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// Two products make S and dP. Each takes the held matrix and the stream of one number: K and Q or Q and K for
// the first, V and dO or dO and V for the second.
inline constexpr int kForScores = 0, kForWeightGradients = 1;

struct BackwardSpec {
  TargetSpec target;
  Occupancy needs;
  // The streams whose rows the gradients' products sum over: Q and dO for dK and dV, and K for dQ.
  int for_d_qk = 0, for_d_v = 0;
};

BackwardSpec key_gradients_spec(const Variant& variant);
BackwardSpec query_gradients_spec(const Variant& variant);
// It holds nothing. Its streams are dS, transposed, and K.
inline constexpr int kStreamSpill = 0;
BackwardSpec spilled_spec(const Variant& variant);

// The legality rule and the candidates of templates/variant.h, for a backward Problem that is supported.
std::optional<std::string> why_illegal_backward(const Variant& variant);
std::vector<Schedule> backward_candidates(Arch arch, const Problem& problem);

}  // namespace attune::inline kernel_parts
