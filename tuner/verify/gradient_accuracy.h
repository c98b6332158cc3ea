// How far a kernel's gradients may be from the reference.
//
// Each row is compared with the gradient that follows from the O and LSE that the kernel was given. Its error
// counts against the larger of the row and its terms, less float32's noise. A row with no terms must be 0.
//
// The whole of dQ, dK and dV is compared with the true gradient, against that gradient's norm. This has a
// meaning only if the gradient is not much smaller than its terms, and the given O and LSE determine it well.
// Otherwise, as with a single key or ring attention's O, the whole is judged as the rows are.
#pragma once

#include "tuner/verify/gradient_reference.h"
#include "tuner/verify/reference.h"

namespace attune {

// Compares the rows that `gradients` has. The errors are the largest among dQ, dK and dV.
Accuracy compare(const Inputs& inputs, const Gradients& gradients);

}  // namespace attune
