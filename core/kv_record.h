// DeepSeek's cache records: fp8 channels with a scale for each group, and perhaps a tail of bf16 channels.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace attune {

enum class KvRecord { kPlain, kDeepSeekV32, kDeepSeekV4, kDeepSeekV41 };

constexpr std::array<std::string_view, 4> enum_names(KvRecord) { return {"plain", "v3.2", "v4", "v4.1"}; }

// A token's row begins with its fp8 channels.
struct RecordLayout {
  int row_bytes;
  int fp8_channels;
  int group_channels;
  int scale_bytes;  // 4 for a float. 1 for a power of two: the byte e stands for 2^(e - 127).
  // Of the scales in the row. If it is negative, they follow the page's last row, kScaleRowBytes for a token.
  int scales_offset;
  int tail_channels;
  int tail_offset;

  static constexpr int kScaleRowBytes = 8;

  constexpr int channels() const { return fp8_channels + tail_channels; }
  constexpr bool scales_follow_page() const { return scales_offset < 0; }
  constexpr int token_bytes() const { return row_bytes + (scales_follow_page() ? kScaleRowBytes : 0); }
};

// Not for kPlain.
constexpr RecordLayout layout_of(KvRecord record) {
  constexpr std::array<RecordLayout, 3> kLayouts = {
      {{656, 512, 128, 4, 512, 64, 528}, {576, 448, 64, 1, -1, 64, 448}, {528, 512, 32, 1, 512, 0, 0}}};
  return kLayouts.at(static_cast<size_t>(record) - 1);
}

}  // namespace attune
