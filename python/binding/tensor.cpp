#include "tensor.h"

#include <utility>

namespace attune::binding {
namespace {

struct DtypeRow {
  const char* name;
  int bytes;
};

// By Dtype.
constexpr auto kDtypes = std::to_array<DtypeRow>({{nullptr, 0},
                                                  {"bfloat16", 2},
                                                  {"float16", 2},
                                                  {"float8_e4m3fn", 1},
                                                  {"float8_e4m3fnuz", 1},
                                                  {"float32", 4},
                                                  {"int32", 4},
                                                  {"int64", 8},
                                                  {"uint8", 1},
                                                  {"bool", 1}});

std::array<PyObject*, kDtypes.size()> torch_dtypes{};
nb::handle tensor_type, parameter_type;

Dtype dtype_of(nb::handle dtype) {
  const auto index = static_cast<size_t>(std::ranges::find(torch_dtypes, dtype.ptr()) - torch_dtypes.begin());
  return index < torch_dtypes.size() ? static_cast<Dtype>(index) : Dtype::kOther;
}

std::string text(nb::handle value) { return nb::str(value).c_str(); }

}  // namespace

void load_torch_types() {
  const nb::handle torch = "torch"_module;
  for (size_t index = 1; index < kDtypes.size(); ++index)
    torch_dtypes[index] = nb::getattr(torch, kDtypes[index].name).release().ptr();
  tensor_type = nb::getattr(torch, "Tensor").release();
  parameter_type = nb::getattr(torch.attr("nn"), "Parameter").release();
}

nb::handle torch_dtype(Dtype dtype) { return torch_dtypes[static_cast<size_t>(dtype)]; }

bool is_plain_tensor(nb::handle value) {
  return value.type().is(tensor_type) || value.type().is(parameter_type);
}

bool is_tensor(nb::handle value) { return is_plain_tensor(value) || nb::isinstance(value, tensor_type); }

Sizes Sizes::of(nb::handle tuple) {
  const Py_ssize_t rank = PyTuple_Size(tuple.ptr());
  if (rank < 0) throw nb::python_error();
  require(rank <= kMostAxes, "a tensor has more than 8 axes");
  Sizes sizes;
  sizes.rank_ = static_cast<int>(rank);
  for (int axis = 0; axis < rank; ++axis) {
    sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(tuple.ptr(), axis));
    if (sizes[axis] == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  }
  return sizes;
}

Sizes Sizes::ending(int count, std::initializer_list<int64_t> others) const {
  Sizes sizes;
  for (; sizes.rank_ < rank_ - count; ++sizes.rank_) sizes[sizes.rank_] = values_[sizes.rank_];
  for (int64_t value : others) sizes.values_.at(sizes.rank_++) = value;
  return sizes;
}

nb::list Sizes::list() const {
  nb::list values;
  for (int axis = 0; axis < rank_; ++axis) values.append(values_[axis]);
  return values;
}

Tensor::Tensor(nb::handle tensor)
    : object(nb::borrow(tensor)),
      device(nb::getattr(tensor, "device"_name)),
      data(reinterpret_cast<char*>(nb::cast<uintptr_t>(tensor.attr("data_ptr"_name)()))),
      dtype(dtype_of(nb::getattr(tensor, "dtype"_name))),
      shape(Sizes::of(nb::getattr(tensor, "shape"_name))),
      strides(Sizes::of(tensor.attr("stride"_name)())) {}

int64_t Tensor::elements() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank(); ++axis) count *= shape[axis];
  return count;
}

int Tensor::element_bytes() const { return kDtypes[static_cast<size_t>(dtype)].bytes; }

Tensor Tensor::broadcast(const char* name, const Sizes& wanted) const {
  Tensor result = *this;
  result.shape = result.strides = wanted;
  bool fits = rank() <= wanted.rank();
  for (int axis = -1; axis >= -wanted.rank(); --axis) {
    const bool is_kept = axis >= -rank() && shape[axis] == wanted[axis];
    fits = fits && (is_kept || axis < -rank() || shape[axis] == 1);
    result.strides[axis] = is_kept ? strides[axis] : 0;
  }
  if (!fits)
    refuse(std::string(name) + " is " + text(shape.list()) + ", and must broadcast to " +
           text(wanted.list()));
  return result;
}

Tensor Tensor::narrowed(int64_t count) const {
  Tensor result = *this;
  result.shape[-1] = std::min(shape[-1], count);
  return result;
}

Tensor Tensor::transposed(int first, int second) const {
  Tensor result = *this;
  std::swap(result.shape[first], result.shape[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

nb::object Tensor::view() const {
  return object.attr("detach")().attr("as_strided")(shape.list(), strides.list());
}

void require_shape(const char* name, const Tensor& tensor, const Sizes& shape) {
  if (tensor.shape == shape) return;
  refuse(std::string(name) + " must have the shape " + text(shape.list()) + ", not " +
         text(tensor.shape.list()));
}

void require_dtype(const char* name, const Tensor& tensor, std::initializer_list<Dtype> dtypes) {
  if (std::ranges::find(dtypes, tensor.dtype) != dtypes.end()) return;
  std::string wanted;
  for (Dtype dtype : dtypes) wanted += (wanted.empty() ? "" : " or ") + text(torch_dtype(dtype));
  refuse(std::string(name) + " must be " + wanted + ", not " + text(tensor.object.attr("dtype")));
}

void require_same_device(const char* name, const Tensor& tensor, const char* other_name,
                         const Tensor& other) {
  if (tensor.device.equal(other.device)) return;
  refuse(std::string(name) + " is on " + text(tensor.device) + ", and " + other_name + " is on " +
         text(other.device));
}

}  // namespace attune::binding
