// What make_inputs and edge_cases add for the backward pass.
#pragma once

#include <vector>

#include "tuner/verify/cases.h"

namespace attune {

// Makes dO repeat as `call` says, and draws dLSE if it has one.
void draw_output_gradients(Inputs& inputs, const GradientCall& call, uint64_t seed);

// Sets O and LSE to the reference's, rounded to their types.
void give_forward_results(Inputs& inputs);
// Leaves O random, and sets LSE to about what unit normal scores give. It takes no time for the keys.
void make_up_forward_results(Inputs& inputs);
// A score function may outgrow that LSE. This raises it, for these queries and wherever these keys are seen.
void keep_weights_below_one(Inputs& inputs, std::span<const Row> queries, std::span<const Row> keys);

// One sequence and KV head with so many rows that room for one spilled tile takes several passes.
Case case_of_many_passes(const Kernel& kernel);

std::vector<Case> gradient_edge_cases(const Kernel& kernel, const std::vector<Lengths>& across_masks);

}  // namespace attune
