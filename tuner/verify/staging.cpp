#include "tuner/verify/staging.h"

#include <algorithm>
#include <cmath>

#include "tuner/verify/elements.h"

namespace attune {
namespace {

constexpr std::byte kPoison{kPoisonByte};
constexpr size_t kChunkBytes = 32 << 10;

}  // namespace

Staging::Staging(DataType dtype)
    : dtype_(dtype),
      nan_(dtype == DataType::kE4m3fnuz ? static_cast<std::byte>(encode(dtype, NAN)) : kPoison) {}

void Staging::put(uint64_t offset_bytes, std::span<const float> values, Layout::Runs runs) {
  encoded_.resize(values.size() * element_bytes(dtype_));
  encode(dtype_, values, encoded_.data());
  const size_t run_bytes = runs.bytes == 0 ? encoded_.size() : runs.bytes;
  for (size_t at = 0; at < encoded_.size(); at += run_bytes, offset_bytes += runs.stride_bytes) {
    put_bytes(offset_bytes, std::span(encoded_).subspan(at, run_bytes));
  }
}

void Staging::put_bytes(uint64_t offset_bytes, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    auto& chunk = chunks_.try_emplace(offset_bytes / kChunkBytes, kChunkBytes, nan_).first->second;
    const size_t first = offset_bytes % kChunkBytes;
    const size_t count = std::min(bytes.size(), kChunkBytes - first);
    std::ranges::copy(bytes.first(count), &chunk[first]);
    bytes = bytes.subspan(count);
    offset_bytes += count;
  }
}

void Staging::upload(Buffer& buffer) const {
  for (const auto& [index, chunk] : chunks_) {
    const uint64_t start = index * kChunkBytes;
    buffer.write(start, std::span(chunk).first(std::min<uint64_t>(kChunkBytes, buffer.size_bytes() - start)));
  }
}

void Snapshot::take(uint64_t offset_bytes, std::span<std::byte> out) {
  const auto row = std::span(bytes_).subspan(offset_bytes, out.size());
  std::ranges::copy(row, out.begin());
  std::ranges::fill(row, kPoison);
}

void Snapshot::require_only_poison(const std::string& name) const {
  const auto stray = std::ranges::find_if(bytes_, [](std::byte byte) { return byte != kPoison; });
  if (stray == bytes_.end()) return;
  throw StrayWrite("byte " + std::to_string(stray - bytes_.begin()) + " of " + name +
                   " belongs to no row, and was written");
}

}  // namespace attune
