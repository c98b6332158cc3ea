#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

// Bit operations that the scalar and the vector unit share.

namespace attune::sim {

// `width` bits from `offset`, sign-extended if T is signed. `offset` is less than T's width.
template <class T>
T extract_field(T value, unsigned offset, unsigned width) {
  constexpr unsigned kBits = 8 * sizeof(T);
  if (width == 0) return 0;
  if (offset + width >= kBits) return value >> offset;
  return static_cast<T>(static_cast<std::make_unsigned_t<T>>(value) << (kBits - offset - width)) >>
         (kBits - width);
}

inline int32_t sign_extend(uint32_t value, unsigned width) { return extract_field<int32_t>(value, 0, width); }

template <class T>
T reverse_bits(T value) {
  T reversed = 0;
  for (unsigned bit = 0; bit < 8 * sizeof(T); ++bit) reversed = reversed << 1 | (value >> bit & 1);
  return reversed;
}

template <class T>
int32_t first_one_from_top(T value) {
  return value == 0 ? -1 : std::countl_zero(value);
}

template <class T>
int32_t first_one_from_bottom(T value) {
  return value == 0 ? -1 : std::countr_zero(value);
}

}  // namespace attune::sim
