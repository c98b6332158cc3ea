// The 16-bit float types on the host.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "core/problem.h"

namespace attune {

// Rounds to nearest even.
inline uint16_t encode(DataType dtype, float value) {
  if (dtype == DataType::kFp16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float decode(DataType dtype, uint16_t bits) {
  if (dtype == DataType::kFp16) return std::bit_cast<_Float16>(bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline float round_to(DataType dtype, float value) { return decode(dtype, encode(dtype, value)); }

// A fixed stock of unit normal values that `dtype` holds exactly. Copying runs of it from random places makes
// random tensors at the speed of memcpy.
std::span<const float> normal_stock(DataType dtype);

}  // namespace attune
