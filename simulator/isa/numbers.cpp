#include "simulator/isa/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace attune::sim {
namespace {

constexpr uint32_t kSign = 0x80;

}  // namespace

const Float8& Float8::of(Arch arch, Layout layout) {
  static const Float8 kFormats[2][2] = {{{true, Layout::e4m3}, {true, Layout::e5m2}},
                                        {{false, Layout::e4m3}, {false, Layout::e5m2}}};
  return kFormats[arch == Arch::gfx950][layout == Layout::e5m2];
}

Float8::Float8(bool is_fnuz, Layout layout)
    : is_fnuz_(is_fnuz),
      fraction_bits_(layout == Layout::e4m3 ? 3 : 2),
      largest_code_(is_fnuz                  ? 0x7f
                    : layout == Layout::e4m3 ? 0x7e
                                             : 0x7b),
      values_{} {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const int bias = (layout == Layout::e4m3 ? 7 : 15) + is_fnuz;
  for (uint32_t code = 0; code < kSign; ++code) {
    const int exponent = code >> fraction_bits_;
    const int significand = (code & ((1 << fraction_bits_) - 1)) | (exponent != 0) << fraction_bits_;
    float value = std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits_);
    if (code > largest_code_) value = code == 0x7c ? std::numeric_limits<float>::infinity() : kNan;
    values_[code] = value;
    values_[code | kSign] = -value;
  }
  if (is_fnuz) values_[kSign] = kNan;
}

uint32_t Float8::encode(float value, bool saturate) const {
  const uint32_t sign = std::signbit(value) ? kSign : 0;
  if (std::isnan(value)) return is_fnuz_ ? kSign : sign | 0x7f;
  const uint32_t overflow = is_fnuz_ ? kSign : sign | (largest_code_ + 1);
  if (std::isinf(value)) return overflow;

  // Codes count units in the last place, binade after binade, so a carry out of the fraction is harmless.
  const int exponent = std::ilogb(std::max(std::abs(value), smallest_normal()));
  const auto units = static_cast<uint32_t>(std::rint(std::ldexp(std::abs(value), fraction_bits_ - exponent)));
  const uint32_t code = ((exponent - std::ilogb(smallest_normal())) << fraction_bits_) + units;
  if (code > largest_code_) return saturate ? sign | largest_code_ : overflow;
  return is_fnuz_ && code == 0 ? 0 : sign | code;
}

}  // namespace attune::sim
