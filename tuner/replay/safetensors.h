// The safetensors format: the header's size (64 bits, little-endian), a JSON header, and the tensors' bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace attune {

struct Tensor {
  std::string dtype;  // As the format spells it: "BF16", "F16", "F32", "I32"
  std::vector<int64_t> shape;
  std::string bytes;  // Row-major, with no gaps.

  bool operator==(const Tensor&) const = default;
};

// In elements.
int64_t row_major_stride(const std::vector<int64_t>& shape, size_t axis);

using Tensors = std::map<std::string, Tensor>;

// Throws InputError if the file is malformed, or a tensor's bytes do not match its shape.
Tensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const std::filesystem::path& path, const Tensors& tensors);

}  // namespace attune
