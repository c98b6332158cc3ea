// The 16-bit and 8-bit float types on the host. An fp8 value's bits are the low byte.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/problem.h"

namespace attune {

uint8_t encode_fp8(DataType dtype, float value);
float decode_fp8(DataType dtype, uint8_t bits);

// Rounds to nearest even. fp8 has no infinity, and saturates.
inline uint16_t encode(DataType dtype, float value) {
  if (is_fp8(dtype)) return encode_fp8(dtype, value);
  if (dtype == DataType::kFp16) return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return is_nan ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float decode(DataType dtype, uint16_t bits) {
  if (is_fp8(dtype)) return decode_fp8(dtype, bits);
  if (dtype == DataType::kFp16) return std::bit_cast<_Float16>(bits);
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

inline float round_to(DataType dtype, float value) { return decode(dtype, encode(dtype, value)); }

// Writes values as a tensor holds them, at element_bytes(dtype) each.
void encode(DataType dtype, std::span<const float> values, std::byte* out);

// A fixed stock of unit normal values that `dtype` holds exactly. Copying runs of it from random places makes
// random tensors at the speed of memcpy.
std::span<const float> normal_stock(DataType dtype);

}  // namespace attune
