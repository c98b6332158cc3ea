#pragma once

#include <array>
#include <string_view>

#include "core/fields.h"

namespace attune {

// The two fp8 dialects give the same byte different values: gfx942 computes in FNUZ, and the others in OCP's.
enum class DataType { kBf16, kFp16, kE4m3fn, kE4m3fnuz };

constexpr std::array<std::string_view, 4> enum_names(DataType) {
  return {"bf16", "fp16", "e4m3fn", "e4m3fnuz"};
}

constexpr bool is_fp8(DataType dtype) { return dtype == DataType::kE4m3fn || dtype == DataType::kE4m3fnuz; }
constexpr int element_bytes(DataType dtype) { return is_fp8(dtype) ? 1 : 2; }

}  // namespace attune
