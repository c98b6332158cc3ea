// Functions that are compiled both for the host and for the GPU. What LLVM makes of
// them holds most of its integer and float idioms.
#pragma once

namespace attune::sim::harness {

using U32 = unsigned;
using U64 = unsigned long long;
using I64 = long long;

inline constexpr int kLaneFunctions = 16;

template <class To, class From>
[[gnu::always_inline]] inline To same_bits(From from) {
  return __builtin_bit_cast(To, from);
}

[[gnu::always_inline]] inline U64 float_bits(float value) {
  return value != value ? 1 : same_bits<U32>(value);
}

[[gnu::always_inline]] inline U64 collatz_steps(U32 value) {
  U64 steps = 0;
  for (; value > 1 && steps < 50; ++steps) value = value % 2 != 0 ? 3 * value + 1 : value / 2;
  return steps << 32 | value;
}

[[gnu::always_inline]] inline U64 lane_function(int index, U64 a, U64 b) {
  const U32 x = a;
  const U32 y = b;
  const auto p = same_bits<float>(x);
  const auto q = same_bits<float>(y);
  const auto g = same_bits<_Float16>(static_cast<unsigned short>(x));
  const auto h = same_bits<_Float16>(static_cast<unsigned short>(y >> 16));
  const int divisor = static_cast<int>(y) >> (a >> 60) | 2;
  switch (index) {
    case 0: return U64{x / (y >> (a >> 59) | 1)} << 32 | x % (y | 1);
    case 1: return static_cast<U64>(static_cast<int>(x | 1) / divisor) + static_cast<int>(x | 1) % divisor;
    case 2: return a / (b >> (a & 63) | 1);
    case 3: return static_cast<I64>(a | 1) % (static_cast<I64>(b) >> (a & 63) | 2);
    case 4: return a * b + (a << (b & 63)) - (static_cast<I64>(b) >> (a & 63));
    case 5: return static_cast<I64>(static_cast<int>(x)) * static_cast<int>(y) + U64{x} * 24;
    case 6: return __builtin_popcountll(a) + (__builtin_clzll(b | 1) << 8) + (__builtin_ctz(x | 256) << 16);
    case 7: return U64{__builtin_bswap32(x)} << 32 | (y << 7 | y >> 25);
    case 8: return static_cast<signed char>(x >> 8) * static_cast<short>(y) + (x >> 16 & 255) / 7;
    case 9: return (static_cast<I64>(a) < static_cast<I64>(b) ? a : b) ^ (x > y ? x - y : 0);
    case 10: return float_bits(p / q);
    case 11: return float_bits(__builtin_sqrtf(p)) << 32 | float_bits(__builtin_fmaf(p, q, p));
    case 12:
      return float_bits(static_cast<float>(a)) << 32 | float_bits(__builtin_floorf(p) - static_cast<int>(y));
    case 13: return float_bits(static_cast<_Float16>(g * h)) << 32 | float_bits(static_cast<_Float16>(p));
    case 14:
      return (p < q) + 2 * !(p >= q) + 4 * __builtin_isinf(p) + 8 * (g == h) + 16 * __builtin_isnormal(q);
    default: return collatz_steps(x);
  }
}

}  // namespace attune::sim::harness
