#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

// The arithmetic of D = A B + C inside a matrix instruction, apart from where the lanes keep their elements.
// It is in a header so that it is compiled for each of the host's vector widths.

namespace attune::sim {

// The factors of an M x M x K product. Both are stored with k first.
template <int kSize, int kDepth>
struct Factors {
  alignas(32) float a[kDepth][kSize];
  alignas(32) float b[kDepth][kSize];
  // Of the type they were read from. A denormal is aligned as if it were this large.
  float smallest_normal_a;
  float smallest_normal_b;
};

template <int kSize>
using MatrixRow = float[kSize];

// gfx950's rounding is not known, and this stands in for it: a chain of fused multiply-adds from zero, to
// which C is added last. The chain runs up k for 16x16 and down k for 32x32. Its bits therefore depend on the
// shape and on the order of k, as the hardware's may, and two schedules agree only if they keep both.
template <int kSize, int kDepth>
[[gnu::always_inline]] inline void add_chained_products(const Factors<kSize, kDepth>& factors, int row,
                                                        MatrixRow<kSize>& accumulators) {
  float sums[kSize] = {};
  for (int step = 0; step < kDepth; ++step) {
    const int k = kSize == 16 ? step : kDepth - 1 - step;
    for (int j = 0; j < kSize; ++j) sums[j] = std::fma(factors.a[k][row], factors.b[k][j], sums[j]);
  }
  for (int j = 0; j < kSize; ++j) accumulators[j] += sums[j];
}

// gfx942's rounding, as MMA-Sim measured it. K is consumed in groups of 8, or 16 for 8-bit types.
//
// Products are exact. Each is truncated to 24 bits below the group's largest product exponent, and they are
// summed. That sum and the accumulator are rounded down to 31 and 24 bits below the larger of their
// exponents, and their total is rounded to nearest. 8-bit types sum even and odd k apart.
//
// Real is float when no product can leave its range, and else double.
template <class Real, int kSize, int kDepth, bool kIs8Bit>
class GroupedProducts {
 public:
  [[gnu::always_inline]] explicit GroupedProducts(const Factors<kSize, kDepth>& factors) {
    for (int k = 0; k < kDepth; ++k) {
      for (int i = 0; i < kSize; ++i) {
        prepare(factors.a[k][i], factors.smallest_normal_a, a_[k][i], a_powers_[k][i]);
        prepare(factors.b[k][i], factors.smallest_normal_b, b_[k][i], b_powers_[k][i]);
      }
    }
  }

  // Factors that are not finite count as zero.
  [[gnu::always_inline]] void add_to(int row, MatrixRow<kSize>& accumulators) const {
    for (int first = 0; first < kDepth; first += kGroup) {
      Sums sums = sum_products(row, first);
      if constexpr (kIs8Bit) merge(sums, sum_products(row, first + 1));
      for (int j = 0; j < kSize; ++j)
        accumulators[j] = accumulate(sums.units[j], sums.powers[j], accumulators[j]);
    }
  }

 private:
  static constexpr int kGroup = kIs8Bit ? 16 : 8;
  static constexpr float kSmallestNormal = 0x1p-126F;
  // Below every product's power of two, and large enough to divide by.
  static constexpr Real kNoPower = std::is_same_v<Real, float> ? 0x1p-100 : 0x1p-300;

  // Each sum counts units of 2^-24 of its power of two.
  struct Sums {
    int32_t units[kSize];
    Real powers[kSize];
  };

  static float power_of_two(float value) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
  }

  static double reciprocal(double power) {
    return std::bit_cast<double>((uint64_t{2046} << 52) - std::bit_cast<uint64_t>(power));
  }

  [[gnu::always_inline]] static void prepare(float element, float smallest_normal, Real& value, Real& power) {
    const float finite = std::abs(element) <= 0x1.fffffep127F ? element : 0;
    const float zero_power = std::is_same_v<Real, float> ? 0 : kSmallestNormal;
    value = finite;
    power = finite == 0 ? zero_power : std::max(power_of_two(finite), smallest_normal);
  }

  [[gnu::always_inline]] Sums sum_products(int row, int first) const {
    constexpr int kStep = kIs8Bit ? 2 : 1;
    Sums sums;
    for (int j = 0; j < kSize; ++j) {
      Real largest = kNoPower;
#pragma GCC unroll 8
      for (int k = first; k < first + 8 * kStep; k += kStep) {
        const Real power = a_powers_[k][row] * b_powers_[k][j];
        largest = power > largest ? power : largest;
      }
      const Real scale = Real{0x1p24} / largest;
      int32_t units = 0;
#pragma GCC unroll 8
      for (int k = first; k < first + 8 * kStep; k += kStep) {
        units += static_cast<int32_t>(a_[k][row] * b_[k][j] * scale);
      }
      sums.units[j] = units;
      sums.powers[j] = largest;
    }
    return sums;
  }

  [[gnu::always_inline]] static void merge(Sums& even, const Sums& odd) {
    for (int j = 0; j < kSize; ++j) {
      const Real power = std::max(even.powers[j], odd.powers[j]);
      const double scale = reciprocal(power);
      even.units[j] = static_cast<int32_t>(std::floor(scale * even.powers[j] * even.units[j]) +
                                           std::floor(scale * odd.powers[j] * odd.units[j]));
      even.powers[j] = power;
    }
  }

  [[gnu::always_inline]] static float accumulate(int32_t units, double sum_power, float accumulator) {
    const double own_power = std::max(power_of_two(accumulator), kSmallestNormal);
    // A sum of zero products has no exponent to align to.
    const double power = sum_power > own_power && sum_power != kNoPower ? sum_power : own_power;
    const double scale = reciprocal(power);
    const double sum = std::floor(units * sum_power * scale * 0x1p7) * 0x1p-31;
    double kept = std::floor(accumulator * scale * 0x1p24) * 0x1p-24;
    if (kIs8Bit && own_power < power * 0x1p-25) kept = 0;
    const auto total = static_cast<float>((sum + kept) * power);
    return own_power <= 0x1p127 ? total : accumulator;
  }

  alignas(32) Real a_[kDepth][kSize];
  alignas(32) Real b_[kDepth][kSize];
  alignas(32) Real a_powers_[kDepth][kSize];
  alignas(32) Real b_powers_[kDepth][kSize];
};

// Whether every factor is zero or between 2^-40 and 2^40.
template <int kSize, int kDepth>
[[gnu::always_inline]] inline bool has_moderate_factors(const Factors<kSize, kDepth>& factors) {
  const auto is_extreme = [](float value) -> int {
    const float magnitude = value == 0 ? 1 : std::abs(value);
    return !(magnitude >= 0x1p-40F && magnitude <= 0x1p40F);
  };
  int extremes = 0;
  for (int k = 0; k < kDepth; ++k) {
    for (int i = 0; i < kSize; ++i) extremes += is_extreme(factors.a[k][i]) | is_extreme(factors.b[k][i]);
  }
  return extremes == 0;
}

template <bool kIs8Bit, int kSize, int kDepth>
[[gnu::always_inline]] inline void add_grouped_products(const Factors<kSize, kDepth>& factors,
                                                        MatrixRow<kSize>* accumulators) {
  if (has_moderate_factors(factors)) {
    const GroupedProducts<float, kSize, kDepth, kIs8Bit> products(factors);
    for (int row = 0; row < kSize; ++row) products.add_to(row, accumulators[row]);
    return;
  }
  const GroupedProducts<double, kSize, kDepth, kIs8Bit> products(factors);
  for (int row = 0; row < kSize; ++row) {
    // Rounding does not matter to infinities and NaNs, so the chain finds them.
    MatrixRow<kSize> chained;
    std::copy_n(accumulators[row], kSize, chained);
    add_chained_products(factors, row, chained);
    products.add_to(row, accumulators[row]);
    for (int j = 0; j < kSize; ++j) {
      if (!std::isfinite(chained[j])) accumulators[row][j] = chained[j];
    }
  }
}

}  // namespace attune::sim
