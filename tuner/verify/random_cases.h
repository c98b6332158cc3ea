// Seeded draws over every feature and every form of the arguments, for property tests.
#pragma once

#include <cstdint>

#include "tuner/verify/cases.h"
#include "tuner/verify/dice.h"

namespace attune {

// A valid Problem with fast numerics that `arch` supports. Its windows and chunks are small enough for
// random_case to cross.
Problem random_problem(Arch arch, uint64_t seed);
Problem random_backward_problem(Arch arch, uint64_t seed);
// With a random score function, a mask function, a block map, or several of them.
Problem random_function_problem(Arch arch, uint64_t seed, Pass pass = Pass::kForward);
// With lists of tokens or of pages.
Problem random_sparse_problem(Arch arch, uint64_t seed);

Placement random_placement(const Problem& problem, int batch, Dice& dice);
void make_dense(Placement& placement, Dice& dice);
GradientCall random_gradient_call(Dice& dice);

// A small batch, split or not.
Case random_case(const Kernel& kernel, uint64_t seed);
// Decodes, prompts and empty sequences in one batch, through a work list.
Case random_step(const Kernel& kernel, uint64_t seed);
// A listed split count.
int random_list(Dice& dice);

}  // namespace attune
