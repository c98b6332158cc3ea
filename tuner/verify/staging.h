// Scattered rows on their way to a device's buffer, and back.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tuner/verify/gpu.h"
#include "tuner/verify/placement.h"

namespace attune {

// Gathers rows into chunks, so that a sparse pool needs neither a full mirror nor a copy for each row. What
// lies between them is NaN.
class Staging {
 public:
  explicit Staging(DataType dtype);

  void put(uint64_t offset_bytes, std::span<const float> values, Layout::Runs runs = {});
  void put_bytes(uint64_t offset_bytes, std::span<const std::byte> bytes);
  void put_float(uint64_t offset_bytes, float value) {
    put_bytes(offset_bytes, std::as_bytes(std::span(&value, 1)));
  }

  void upload(Buffer& buffer) const;

 private:
  DataType dtype_;
  std::byte nan_;
  std::vector<std::byte> encoded_;
  std::map<uint64_t, std::vector<std::byte>> chunks_;
};

// A byte of an output that belongs to no sequence does not hold what it should.
class StrayWrite : public Error {
 public:
  using Error::Error;
};

// A copy of an output, from which the rows are taken away, so that only poison should be left.
class Snapshot {
 public:
  explicit Snapshot(const Buffer& buffer) : bytes_(buffer.size_bytes()) { buffer.read(0, bytes_); }

  void take(uint64_t offset_bytes, std::span<std::byte> out);
  // Throws StrayWrite.
  void require_only_poison(const std::string& name) const;

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace attune
