// Seeded score and mask functions, for property tests. Between them, a few dozen have every operation and
// element type. They are well conditioned, and take steps only on floats that are exact.
#pragma once

#include "core/problem.h"
#include "tuner/verify/dice.h"

namespace attune {

struct RandomFunctions {
  Expression score_mod, mask_mod;
};

// With `by_place` they use neither q nor a length, and so are the same in prefill and in decode.
RandomFunctions random_functions(Dice& dice, bool by_place = false);

}  // namespace attune
