// Hands out a file's tensors by name, and refuses any of the wrong type or shape, or that nobody asked for.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/replay/safetensors.h"

namespace attune {

class TensorReader {
 public:
  static constexpr int64_t kAny = -1;

  explicit TensorReader(const Tensors& tensors) : tensors_(tensors) {}

  bool has(const std::string& name) const { return tensors_.contains(name); }

  // Of any type and shape. In each of these, `axes` names the axes for the message.
  const Tensor& get(const std::string& name, std::string_view axes);
  const Tensor& get(const std::string& name, const std::string& dtype, const std::vector<int64_t>& shape,
                    std::string_view axes);
  // Null if there is no such tensor.
  const Tensor* optional_indices(const std::string& name, int64_t size, std::string_view axes);

  void refuse_unread() const;

 private:
  const Tensors& tensors_;
  std::set<std::string> read_;
};

// Throws InputError.
[[noreturn]] void refuse_shape(const std::string& name, const Tensor& tensor, std::string_view expected);

}  // namespace attune
