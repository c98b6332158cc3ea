// Tensors for the files of `attune run`.
#pragma once

#include <string>
#include <vector>

#include "tuner/replay/safetensors.h"

namespace attune {

inline const std::string kRun =
    "attune run --device sim:mi300x --inputs in.safetensors --output out.safetensors ";

template <class Value>
Tensor tensor_of(const char* dtype, std::vector<int64_t> shape, const std::vector<Value>& values) {
  return {
      dtype, std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)}};
}

inline Tensor indices(const std::vector<int32_t>& values) {
  return tensor_of("I32", {std::ssize(values)}, values);
}

}  // namespace attune
