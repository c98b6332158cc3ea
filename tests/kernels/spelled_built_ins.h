// A kernel whose functions spell the built-in softcap and causal mask, in forms that are not folded into
// them.
#pragma once

#include <utility>

#include "tuner/verify/cases.h"
#include "tuner/verify/gradient_cases.h"

namespace attune {

inline bool spells_built_ins(const Kernel& kernel) { return kernel.problem.mask_mod.text() == "k<=p+i0"; }

// The same tensors for that kernel, and for the built-in features' own reference.
inline std::pair<Inputs, Inputs> spelled_and_built_in(const Kernel& kernel) {
  Problem problem = kernel.problem;
  problem.score_mod = problem.mask_mod = {};
  problem.causal = problem.softcap = true;
  const std::vector<Lengths> lengths = {{300, 300}, {5, 700}, {9, 4}};
  std::pair pair(Inputs(kernel.problem, 2, 1, lengths), Inputs(problem, 2, 1, lengths));
  pair.first.functions.ints[0] = 0;
  pair.first.functions.floats[0] = pair.second.scalars.softcap = 1.5F;
  for (Inputs* inputs : {&pair.first, &pair.second}) {
    inputs->randomize(1);
    if (problem.backward()) give_forward_results(*inputs);
  }
  return pair;
}

}  // namespace attune
