#include "tuner/verify/records.h"

#include <cmath>
#include <cstring>

#include "tuner/verify/elements.h"

namespace attune {
namespace {

constexpr int kExponentBias = 127;

// From 1/16 to below 4.
float scale_of(const RecordLayout& layout, int key, int group) {
  const uint32_t bits = (static_cast<uint32_t>(key) * 16 + group) * 0x9E3779B1U >> 20;
  const float fraction = layout.scale_bytes == 1 ? 1 : 1 + static_cast<float>(bits % 8) / 8;
  return std::ldexp(fraction, 1 - static_cast<int>(bits / 8 % 6));
}

}  // namespace

EncodedRecord encode_record(KvRecord record, DataType dialect, int key, std::span<const float> channels) {
  const RecordLayout layout = layout_of(record);
  EncodedRecord encoded{std::vector<std::byte>(layout.row_bytes)};
  // The pad is NaN as a scale.
  if (layout.scales_follow_page()) encoded.scales.assign(RecordLayout::kScaleRowBytes, std::byte{0xFF});
  std::byte* scales =
      layout.scales_follow_page() ? encoded.scales.data() : &encoded.row[layout.scales_offset];
  for (int group = 0; group * layout.group_channels < layout.fp8_channels; ++group) {
    const float scale = scale_of(layout, key, group);
    for (int channel = group * layout.group_channels; channel < (group + 1) * layout.group_channels;
         ++channel)
      encoded.row[channel] = std::byte{encode_fp8(dialect, channels[channel] / scale)};
    if (layout.scale_bytes == 1) {
      scales[group] = static_cast<std::byte>(std::ilogb(scale) + kExponentBias);
    } else {
      std::memcpy(scales + group * sizeof(scale), &scale, sizeof(scale));
    }
  }
  encode(DataType::kBf16, channels.subspan(layout.fp8_channels), &encoded.row[layout.tail_offset]);
  return encoded;
}

void round_to_record(KvRecord record, DataType dialect, int key, std::span<float> channels) {
  const RecordLayout layout = layout_of(record);
  for (int group = 0; group * layout.group_channels < layout.fp8_channels; ++group) {
    const float scale = scale_of(layout, key, group);
    for (float& value : channels.subspan(size_t{1} * group * layout.group_channels, layout.group_channels))
      value = round_to(dialect, value / scale) * scale;
  }
  for (float& value : channels.subspan(layout.fp8_channels)) value = round_to(DataType::kBf16, value);
}

}  // namespace attune
