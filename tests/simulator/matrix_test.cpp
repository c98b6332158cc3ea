// The rounding of matrix instructions. triton_test.cpp covers their lane layouts.

#include <catch2/catch.hpp>
#include <fmt/core.h>

#include <cmath>
#include <random>

#include "simulator/harness/tensor.h"
#include "support.h"

namespace attune::sim::harness {
namespace {

using Values = std::vector<double>;

// A dot product, as element (0, 0) of one matrix instruction.
class Dot {
 public:
  Dot(const std::string& chip, int size, int depth, Type type, const std::string& types)
      : size_(size),
        type_(type),
        per_lane_(depth * size / 64),
        kernel_(assemble(chip, body(depth, types)), "test") {}

  float operator()(const Values& a, const Values& b, float c) const {
    Values factors(2 * 64 * kLaneBytes / size_of(type_));
    for (size_t k = 0; k < a.size(); ++k) {
      const size_t at = size_ * (k / per_lane_) * kLaneBytes / size_of(type_) + k % per_lane_;
      factors[at] = a[k];
      factors[at + factors.size() / 2] = b[k];
    }
    const Buffer buffer(encode(type_, factors));
    kernel_.launch({1, 1, 1}, 64, Arguments().add(buffer, c));
    return buffer.read<float>()[0];
  }

 private:
  static constexpr int kLaneBytes = 16;

  std::string body(int depth, const std::string& types) const {
    const int last = per_lane_ * size_of(type_) / 4 - 1;
    return fmt::format(
        "v_lshlrev_b32 v2, 4, v0 / global_load_dwordx4 v[4:7], v2, s[4:5] / global_load_dwordx4 v[8:11], v2, "
        "s[4:5] offset:1024 / "
        "v_mov_b32 v16, s6 / s_waitcnt 0 / s_nop 1 / v_mfma_f32_{0}x{0}x{1}_{2} v[16:{3}], v[4:{4}], "
        "v[8:{5}], v[16:{3}] / "
        "s_nop 15 / global_store_dword v1, v16, s[4:5]",
        size_, depth, types, 15 + size_ * size_ / 64, 4 + last, 8 + last);
  }

  int size_;
  Type type_;
  int per_lane_;
  Function kernel_;
};

// A number and the exponent that the hardware aligns it by.
struct Aligned {
  double value;
  int exponent;
};

int exponent_of(double value, int least) { return value == 0 ? -126 : std::max(std::ilogb(value), least); }

double round_down(double value, int exponent) {
  return std::ldexp(std::floor(std::ldexp(value, -exponent)), exponent);
}

Aligned sum_of_eight(const double* a, const double* b, int step, int least) {
  Aligned sum{0, -1000};
  for (int k = 0; k < 8 * step; k += step)
    sum.exponent = std::max(sum.exponent, exponent_of(a[k], least) + exponent_of(b[k], least));
  for (int k = 0; k < 8 * step; k += step)
    sum.value += std::ldexp(std::trunc(std::ldexp(a[k] * b[k], 24 - sum.exponent)), sum.exponent - 24);
  return sum;
}

// gfx942's rounding, one number at a time.
float expected_dot(const Values& a, const Values& b, float c, Type type) {
  const bool is_8_bit = size_of(type) == 1;
  const int least = type == Type::bf16 ? -126 : type == Type::f16 ? -14 : -7;
  for (size_t first = 0; first < a.size(); first += is_8_bit ? 16 : 8) {
    Aligned sum = sum_of_eight(&a[first], &b[first], is_8_bit ? 2 : 1, least);
    if (is_8_bit) {
      const Aligned odd = sum_of_eight(&a[first + 1], &b[first + 1], 2, least);
      sum.exponent = std::max(sum.exponent, odd.exponent);
      sum.value = round_down(sum.value, sum.exponent - 24) + round_down(odd.value, sum.exponent - 24);
    }
    const int exponent = std::max(sum.exponent, exponent_of(c, -126));
    const bool is_dropped = is_8_bit && exponent_of(c, -126) < exponent - 25;
    c = round_down(sum.value, exponent - 31) + (is_dropped ? 0 : round_down(c, exponent - 24));
  }
  return c;
}

Values spread_values(Type type, size_t count, int binades, std::mt19937& random) {
  Values values = random_normal(type, count, random());
  for (double& value : values)
    value = decode(type, encode(type, std::ldexp(value, -static_cast<int>(random() % binades))));
  return values;
}

}  // namespace

TEST_CASE("gfx942 truncates products and rounds sums down", "[instructions]") {
  use_chip("mi300x");
  const Dot dot("mi300x", 32, 8, Type::bf16, "bf16");
  // A product more than 24 bits below the largest is lost, even if the large ones cancel.
  CHECK(dot({1, -1, 0x1p-24}, {1, 1, 1}, 0) == 0x1p-24F);
  CHECK(dot({1, -1, 0x1p-25}, {1, 1, 1}, 0) == 0);
  // A tiny accumulator is rounded toward minus infinity, to 24 bits below the products.
  CHECK(dot({1, -1}, {1, 1}, 0x1p-40F) == 0);
  CHECK(dot({1, -1}, {1, 1}, -0x1p-40F) == -0x1p-24F);
  CHECK(dot({0}, {0}, 0x1p-140F) == 0x1p-140F);
  CHECK(dot({INFINITY}, {-1}, 1) == -INFINITY);
  CHECK(dot({1}, {1}, -INFINITY) == -INFINITY);
  CHECK(std::isnan(dot({NAN}, {0}, 1)));
}

TEST_CASE("gfx942's rounding matches a plain statement of it", "[instructions]") {
  use_chip("mi300x");
  const auto [size, depth, type, types, binades] =
      GENERATE(table<int, int, Type, std::string, int>({{16, 16, Type::bf16, "bf16", 12},
                                                        {32, 8, Type::bf16, "bf16", 90},
                                                        {16, 16, Type::f16, "f16", 20},
                                                        {16, 32, Type::e4m3_fnuz, "fp8_fp8", 10}}));
  const Dot dot("mi300x", size, depth, type, types);
  std::mt19937 random(depth);
  for (int trial = 0; trial < 200; ++trial) {
    const Values a = spread_values(type, depth, binades, random);
    const Values b = spread_values(type, depth, binades, random);
    const float c = spread_values(Type::f32, 1, 40, random)[0];
    REQUIRE(dot(a, b, c) == expected_dot(a, b, c, type));
  }
}

TEST_CASE("gfx950's unknown rounding depends on the shape and the order of k", "[instructions]") {
  use_chip("mi355x");
  const Dot small("mi355x", 16, 16, Type::f16, "f16");
  const Dot large("mi355x", 32, 16, Type::f16, "f16");
  int changed_by_shape = 0;
  int changed_by_order = 0;
  for (int trial = 0; trial < 100; ++trial) {
    Values a = random_normal(Type::f16, 16, 2 * trial);
    Values b = random_normal(Type::f16, 16, 2 * trial + 1);
    const float result = small(a, b, 0);
    CHECK(large(a, b, 0) == Approx(result).margin(1e-5));
    changed_by_shape += large(a, b, 0) != result;
    std::swap(a[0], a[15]);
    std::swap(b[0], b[15]);
    changed_by_order += small(a, b, 0) != result;
  }
  CHECK(changed_by_shape > 25);
  CHECK(changed_by_order > 25);
}

}  // namespace attune::sim::harness
