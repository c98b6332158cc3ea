// Signed and rounding arithmetic, which the operators of value.h leave out.
#pragma once

#include "generator/builder.h"

namespace attune::ir {

// It keeps the sign. The count is below the number's width.
Value shift_right_signed(Value number, const Operand& count);
Value widen_signed(Value number, Site site = Site::current());  // From i32 to i64.
Value signed_to_float(Value number, Site site = Site::current());
// To i32, toward zero. It saturates, and NaN gives 0.
Value float_to_signed(Value number, Site site = Site::current());
Value floor(Value number, Site site = Site::current());
Value count_ones(Value word, Site site = Site::current());

// The first is correctly rounded. The second is the hardware's approximation.
Value square_root(Value number, Site site = Site::current());
Value quick_square_root(Value number, Site site = Site::current());

}  // namespace attune::ir
