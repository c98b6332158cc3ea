#include "tuner/replay/tensor_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace attune {

void refuse_shape(const std::string& name, const Tensor& tensor, std::string_view expected) {
  throw InputError(
      fmt::format("{} has the shape [{}], and must be {}", name, fmt::join(tensor.shape, ", "), expected));
}

const Tensor& TensorReader::get(const std::string& name, std::string_view axes) {
  if (!has(name)) throw InputError(fmt::format("the inputs lack the tensor {} {}", name, axes));
  read_.insert(name);
  const Tensor& tensor = tensors_.at(name);
  if (std::ranges::any_of(tensor.shape, [](int64_t size) { return size > INT32_MAX; })) {
    refuse_shape(name, tensor, "below 2^31 along each axis");
  }
  return tensor;
}

const Tensor& TensorReader::get(const std::string& name, const std::string& dtype,
                                const std::vector<int64_t>& shape, std::string_view axes) {
  const Tensor& tensor = get(name, axes);
  if (tensor.dtype != dtype)
    throw InputError(fmt::format("{} must be {}, not {}", name, dtype, tensor.dtype));
  const auto fits = [](int64_t got, int64_t wanted) { return wanted == kAny || got == wanted; };
  if (std::ranges::equal(tensor.shape, shape, fits)) return tensor;
  std::vector<std::string> wanted;
  wanted.reserve(shape.size());
  for (int64_t extent : shape) wanted.push_back(extent == kAny ? "*" : std::to_string(extent));
  refuse_shape(name, tensor, fmt::format("{} = [{}]", axes, fmt::join(wanted, ", ")));
}

const Tensor* TensorReader::optional_indices(const std::string& name, int64_t size, std::string_view axes) {
  return has(name) ? &get(name, "I32", {size}, axes) : nullptr;
}

void TensorReader::refuse_unread() const {
  for (const auto& [name, tensor] : tensors_) {
    if (read_.contains(name)) continue;
    throw InputError(fmt::format("the tensor {} is unexpected: it has no meaning beside {}", name,
                                 fmt::join(read_, ", ")));
  }
}

}  // namespace attune
