#include "device.h"

namespace attune::binding {
namespace {

void* pointer(nb::handle number) { return reinterpret_cast<void*>(nb::cast<uintptr_t>(number)); }

}  // namespace

nb::object device_of(const Tensor& tensor) {
  return "attune._devices"_module.attr("device_of"_name)(tensor.device);
}

Launcher::Launcher(nb::handle device)
    : device_(device), stream_(pointer(device.attr("current_stream"_name)())) {
  const nb::object open_mirror = nb::getattr(device, "open_mirror"_name);
  if (!open_mirror.is_none()) mirror_ = open_mirror();
}

Launcher::~Launcher() {
  if (!is_simulated()) return;
  PyObject* result = PyObject_CallMethod(mirror_.ptr(), "close", nullptr);
  if (result == nullptr) PyErr_WriteUnraisable(mirror_.ptr());
  Py_XDECREF(result);
}

void* Launcher::mirrored(const Tensor& tensor, Access access) {
  if (tensor.elements() == 0) return nullptr;
  return pointer(mirror_.attr("address")(tensor.object, access == Access::kWritten));
}

Tensor Launcher::hold(nb::object temporary) { return Tensor(held_.emplace_back(std::move(temporary))); }

nb::object Launcher::allocate(uint64_t bytes) const { return device_.attr("allocate"_name)(bytes); }

void* Launcher::workspace(uint64_t bytes) {
  if (bytes == 0) return nullptr;
  if (is_simulated()) return pointer(mirror_.attr("allocate")(bytes));
  return pointer(held_.emplace_back(allocate(bytes)).attr("data_ptr"_name)());
}

void Launcher::copy_at_end(const Tensor& target, const Tensor& source) {
  last_copies_.emplace_back(target.view(), source.view());
}

void Launcher::finish() {
  if (is_simulated()) mirror_.attr("copy_back")();
  for (const auto& [target, source] : last_copies_) target.attr("copy_")(source);
}

}  // namespace attune::binding
