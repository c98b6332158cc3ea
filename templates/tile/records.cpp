#include "templates/tile/records.h"

#include "core/integer.h"
#include "generator/wave.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kWordBytes = 4;

int scale_words(const RecordLayout& layout) {
  return ceil_div(layout.fp8_channels / layout.group_channels * layout.scale_bytes, kWordBytes);
}

// Of the lane's chunk among the columns from `first` on.
Value scale_of(const RecordLayout& layout, Value scales, int first) {
  constexpr int kMantissaBits = 23;
  const int group = first / layout.group_channels;
  const Value word = scales.element(group * layout.scale_bytes / kWordBytes);
  if (layout.scale_bytes == kWordBytes) return word.bits_as(ir::kF32);
  const Value column = lane_index(word.builder()) % kRecordLanes * kChunkElements;
  const Value byte = column / layout.group_channels + group % kWordBytes;
  return ((word >> byte * 8 & 0xFF) << kMantissaBits).bits_as(ir::kF32);
}

// OCP's -0 is FNUZ's NaN, so it loses its sign. Every other byte is worth half as much in FNUZ.
Value without_negative_zeros(Value chunk, Value is_ocp) {
  constexpr int kMagnitudes = 0x7F7F7F7F;
  const Value kept = select(is_ocp, chunk.builder().i32(kMagnitudes), -1);
  Values words = chunk.elements();
  for (Value& word : words) word = word & (((word & kMagnitudes) + kMagnitudes) | kept);
  return concat(words);
}

}  // namespace

Values load_record(const RecordLayout& layout, int columns, Value row, Value scales) {
  Builder& b = row.builder();
  const Value own = lane_index(b) % kRecordLanes * kChunkElements;
  Values loaded;
  for (int first = 0; first < columns; first += kRecordColumnsAtOnce) {
    const int in_tail = first - layout.fp8_channels;
    loaded.push_back(in_tail < 0 ? b.load(chunk_type(DataType::kE4m3fn), step(row, own, 1) + first)
                                 : b.load(chunk_type(DataType::kBf16),
                                          step(row, own, 2) + (layout.tail_offset + 2 * in_tail)));
  }
  loaded.push_back(b.load(ir::kI32[scale_words(layout)], scales));
  return loaded;
}

int record_registers(const RecordLayout& layout, int columns) {
  const int bytes = columns + std::max(columns - layout.fp8_channels, 0);
  return bytes / kRecordLanes / kWordBytes + scale_words(layout);
}

Values widen_record(const RecordLayout& layout, std::span<const Value> loaded, std::optional<Value> is_ocp) {
  Values chunks(loaded.begin(), loaded.end() - 1);
  for (int first = 0; Value& chunk : chunks) {
    if (first >= layout.fp8_channels) break;
    Value scale = scale_of(layout, loaded.back(), first);
    if (is_ocp) {
      chunk = without_negative_zeros(chunk, *is_ocp);
      scale = scale * select(*is_ocp, scale.builder().f32(2), 1);
    }
    chunk = scale_fp8_to_bf16(chunk, scale, /*is_power_of_two=*/layout.scale_bytes == 1);
    first += kRecordColumnsAtOnce;
  }
  return chunks;
}

}  // namespace attune::inline kernel_parts
