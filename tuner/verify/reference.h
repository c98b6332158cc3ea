// Attention by its definition, in float64, and how far a kernel may be from it.
#pragma once

#include <string>

#include "tuner/verify/inputs.h"

namespace attune {

// A row that sees no key has O = 0, and LSE = -inf or its sink's value. FlashMLA's LSE is +inf there.
RowResult reference(const Inputs& inputs, const Row& row);

struct Accuracy {
  double whole = 0;      // |out - ref| / |ref| over all the rows.
  double worst_row = 0;  // The same, for one row.
  double lse = 0;        // The largest absolute difference, in the forward pass.
  std::string failure;   // One line that names the first bound broken, or empty.
  // In the forward pass, the most of a row's weight that float32 leaves open in its functions. The errors are
  // what exceeds that.
  double leeway = 0;

  bool passed() const { return failure.empty(); }
};

// The root of their ratio. It is 0 if there is no difference, and infinite for NaN.
double relative_error(double squared_difference, double squared_reference);

// Compares the rows that `results` has with the reference.
Accuracy compare(const Inputs& inputs, const Results& results);

}  // namespace attune
