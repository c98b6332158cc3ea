#include "host.h"

namespace attune::binding {
namespace {

nb::handle invalid_pack_error, no_kernel_error;

nb::handle exception_for(attune_status status) {
  switch (status) {
    case ATTUNE_INVALID_ARGUMENT: return PyExc_ValueError;
    case ATTUNE_INVALID_PACK: return invalid_pack_error;
    case ATTUNE_NO_KERNEL: return no_kernel_error;
    case ATTUNE_UNSUPPORTED: return PyExc_NotImplementedError;
    default: return PyExc_RuntimeError;
  }
}

nb::handle add_exception(nb::module_& module, const char* name, const char* meaning) {
  const std::string path = std::string("attune.") + name;
  const nb::handle type = PyErr_NewExceptionWithDoc(path.c_str(), meaning, PyExc_RuntimeError, nullptr);
  module.attr(name) = type;
  return type;
}

}  // namespace

void raise(nb::handle type, const std::string& message) {
  PyErr_Format(type.ptr(), "attune: %s", message.c_str());
  throw nb::python_error();
}

void refuse(const std::string& message) { raise(PyExc_ValueError, message); }

void check(attune_status status) {
  if (status != ATTUNE_OK) raise(exception_for(status), attune_last_error());
}

void add_exceptions(nb::module_& module) {
  invalid_pack_error =
      add_exception(module, "InvalidPackError", "The pack is unreadable, damaged, or of another version.");
  no_kernel_error = add_exception(module, "NoKernelError", "No pack has this kind of attention.");
}

}  // namespace attune::binding
