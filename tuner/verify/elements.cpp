#include "tuner/verify/elements.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace attune {
namespace {

constexpr uint8_t kFp8Sign = 0x80;
constexpr int kFp8MantissaBits = 3;

struct Fp8Format {
  int least_exponent;  // Of a normal number.
  float largest;
  uint8_t nan;
};

constexpr Fp8Format format_of(DataType dtype) {
  return dtype == DataType::kE4m3fn ? Fp8Format{-6, 448, 0x7F} : Fp8Format{-7, 240, kFp8Sign};
}

template <DataType kType>
std::span<const float> stock_of() {
  static const std::vector<float> kStock = [] {
    std::seed_seq seed{1};
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    std::vector<float> stock(1 << 19);
    for (float& value : stock) value = round_to(kType, normal(random));
    return stock;
  }();
  return kStock;
}

}  // namespace

uint8_t encode_fp8(DataType dtype, float value) {
  const Fp8Format format = format_of(dtype);
  if (std::isnan(value)) return format.nan;
  const float magnitude = std::min(std::abs(value), format.largest);
  const int exponent = std::max(std::ilogb(magnitude), format.least_exponent);
  // The leading 1 of a normal number carries into the exponent's field.
  const int bits = ((exponent - format.least_exponent) << kFp8MantissaBits) +
                   std::lrint(std::ldexp(magnitude, kFp8MantissaBits - exponent));
  // FNUZ's NaN has the bits of -0.
  return std::signbit(value) && (bits | kFp8Sign) != format.nan ? bits | kFp8Sign : bits;
}

float decode_fp8(DataType dtype, uint8_t bits) {
  const Fp8Format format = format_of(dtype);
  if (bits == format.nan || bits == (format.nan | kFp8Sign)) return NAN;
  const int unsigned_bits = bits & ~kFp8Sign;
  const int binades = std::max((unsigned_bits >> kFp8MantissaBits) - 1, 0);
  const float magnitude = std::ldexp(static_cast<float>(unsigned_bits - (binades << kFp8MantissaBits)),
                                     format.least_exponent + binades - kFp8MantissaBits);
  return (bits & kFp8Sign) != 0 ? -magnitude : magnitude;
}

void encode(DataType dtype, std::span<const float> values, std::byte* out) {
  for (float value : values) {
    const uint16_t bits = encode(dtype, value);
    *out++ = static_cast<std::byte>(bits);
    if (!is_fp8(dtype)) *out++ = static_cast<std::byte>(bits >> 8);
  }
}

std::span<const float> normal_stock(DataType dtype) {
  switch (dtype) {
    case DataType::kBf16: return stock_of<DataType::kBf16>();
    case DataType::kFp16: return stock_of<DataType::kFp16>();
    case DataType::kE4m3fn: return stock_of<DataType::kE4m3fn>();
    case DataType::kE4m3fnuz: return stock_of<DataType::kE4m3fnuz>();
  }
  return {};
}

}  // namespace attune
