// The part of canonical(Problem) that concerns the score and mask functions.
#pragma once

#include "core/problem.h"

namespace attune {

// Makes score_mod give a float and mask_mod a bool, and drops a function that changes nothing. Without a
// block map or token lists, it also moves each causal or window conjunct of mask_mod into the built-in
// fields, whose kernels skip hidden keys. The Problem's meaning stays the same, and so do the tensors and
// scalars that it names.
void fold_functions(Problem& problem);

// Whether a built-in feature of the Problem depends on its Corner.
bool uses_corner(const Problem& problem);

}  // namespace attune
