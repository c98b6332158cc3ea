// What a PyTorch tensor says of itself, read once.
#pragma once

#include <initializer_list>

#include "host.h"

namespace attune::binding {

// The first five have the C API's codes.
enum class Dtype : int32_t {
  kOther,
  kBf16 = ATTUNE_DTYPE_BF16,
  kFp16 = ATTUNE_DTYPE_FP16,
  kE4m3fn = ATTUNE_DTYPE_E4M3FN,
  kE4m3fnuz = ATTUNE_DTYPE_E4M3FNUZ,
  kFp32 = ATTUNE_DTYPE_FP32,
  kInt32,
  kInt64,
  kUint8,
  kBool,
};

nb::handle torch_dtype(Dtype dtype);

// A number for each axis. As in Python, a negative axis counts from the end.
class Sizes {
 public:
  static constexpr int kMostAxes = 8;

  Sizes() = default;
  Sizes(std::initializer_list<int64_t> values) : rank_(static_cast<int>(values.size())) {
    std::ranges::copy(values, values_.begin());
  }
  static Sizes of(nb::handle tuple);

  int rank() const { return rank_; }
  int64_t& operator[](int axis) { return values_[axis < 0 ? rank_ + axis : axis]; }
  int64_t operator[](int axis) const { return values_[axis < 0 ? rank_ + axis : axis]; }
  // These without the last `count`, and then `others`.
  Sizes ending(int count, std::initializer_list<int64_t> others) const;
  nb::list list() const;
  bool operator==(const Sizes&) const = default;

 private:
  std::array<int64_t, kMostAxes> values_{};
  int rank_ = 0;
};

// A copy with other sizes and strides is a view that begins at the same element, and costs no call of
// PyTorch.
struct Tensor {
  explicit Tensor(nb::handle tensor);

  int rank() const { return shape.rank(); }
  int64_t elements() const;
  int element_bytes() const;
  // It is 0 along an axis of one element, to which PyTorch gives any stride.
  int64_t stride_bytes(int axis) const { return shape[axis] > 1 ? strides[axis] * element_bytes() : 0; }
  // The same for an axis that counts from the end, and that the tensor may lack.
  int64_t outer_stride_bytes(int axis) const { return rank() + axis >= 0 ? stride_bytes(axis) : 0; }

  Tensor broadcast(const char* name, const Sizes& wanted) const;
  // At most this many along the last axis.
  Tensor narrowed(int64_t count) const;
  Tensor transposed(int first, int second) const;
  // As a tensor of PyTorch's.
  nb::object view() const;

  nb::object object, device;
  char* data;
  Dtype dtype;
  Sizes shape, strides;
};

bool is_tensor(nb::handle value);
// A Tensor or a Parameter, and not of a subclass, which may want to see the operators that it meets.
bool is_plain_tensor(nb::handle value);

void require_shape(const char* name, const Tensor& tensor, const Sizes& shape);
void require_dtype(const char* name, const Tensor& tensor, std::initializer_list<Dtype> dtypes);
void require_same_device(const char* name, const Tensor& tensor, const char* other_name, const Tensor& other);

// Called at import.
void load_torch_types();

}  // namespace attune::binding
