#pragma once

#include <map>

#include "attune/attune.h"
#include "core/data_type.h"
#include "tuner/replay/tensor_reader.h"

namespace attune {

// A tensor's axes in the order of memory, as letters. B is the sequence or the page, S the token, H the head
// and D the channel. In vectorized pages, G counts groups of X channels or tokens.
struct Axes {
  std::string letters;
  std::string names;

  std::vector<int64_t> shape(const std::map<char, int64_t>& sizes) const {
    std::vector<int64_t> shape;
    for (char letter : letters)
      shape.push_back(sizes.contains(letter) ? sizes.at(letter) : TensorReader::kAny);
    return shape;
  }
  int size(const std::vector<int64_t>& shape, char letter) const {
    return static_cast<int>(shape[letters.find(letter)]);
  }
  // 0 if there is no such axis.
  int64_t stride_bytes(const std::vector<int64_t>& shape, DataType dtype, char letter) const {
    const size_t axis = letters.find(letter);
    return axis == std::string::npos ? 0 : row_major_stride(shape, axis) * element_bytes(dtype);
  }
  attune_tensor view(const void* data, const std::vector<int64_t>& shape, DataType dtype) const {
    return {data, stride_bytes(shape, dtype, 'B'), stride_bytes(shape, dtype, 'S'),
            stride_bytes(shape, dtype, 'H')};
  }
};

}  // namespace attune
