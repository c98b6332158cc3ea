// Conversions between f32 and the types of tensors, several elements to an i32 word.
#pragma once

#include "core/data_type.h"
#include "templates/tile/tile.h"

namespace attune::inline kernel_parts {

inline ir::Type element_type(DataType dtype) {
  return is_fp8(dtype) ? ir::kI8 : dtype == DataType::kBf16 ? ir::kBf16 : ir::kF16;
}

// A lane's kChunkElements elements.
inline ir::Type chunk_type(DataType dtype) { return ir::kI32[2 * element_bytes(dtype)]; }

// Rounds f32 values to nearest even, and packs them into words. For fp8 they must be within its range.
Values round_to_words(Values values, DataType dtype, ir::Site site = ir::Site::current());

// The same for a product's operand, where speed counts. A chip with no instruction for bf16 rounds half away
// from zero, in a third of the instructions. That may lose a NaN, which must reach the result another way.
Values round_operand(const Values& values, DataType dtype);

// A chunk of the chip's fp8 as one of a 16-bit type, which holds each value exactly.
Value widen_fp8(Value chunk, DataType dtype);
// The same as bf16, times an f32 and rounded like an operand.
Value scale_fp8_to_bf16(Value chunk, Value scale, bool is_power_of_two);

}  // namespace attune::inline kernel_parts
