// The binding's way to Python: PyTorch, the rest of the package, and exceptions.
//
// It is not linked to PyTorch, and reaches a tensor only through its Python methods. So one build serves
// every version of PyTorch, for either vendor.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <string>

#include "attune/attune.h"

namespace attune::binding {

namespace nb = nanobind;

template <size_t kSize>
struct Literal {
  constexpr Literal(const char (&given)[kSize]) { std::copy_n(given, kSize, text.begin()); }

  std::array<char, kSize> text{};
};

// "shape"_name is a Python string that is made once, and kept for ever.
template <Literal kName>
nb::handle operator""_name() {
  static const nb::handle name = PyUnicode_InternFromString(kName.text.data());
  return name;
}

// "torch"_module is imported at its first use. An import can release the GIL, so it must not run under the
// lock of a static's initializer.
template <Literal kName>
nb::handle operator""_module() {
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_(kName.text.data()).release().ptr();
  return module;
}

inline bool is_true(nb::handle value) {
  const int truth = PyObject_IsTrue(value.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

// An attribute of attune._settings.settings.
inline nb::object setting(nb::handle name) {
  return "attune._settings"_module.attr("settings"_name).attr(name);
}

// These raise "attune: MESSAGE", the last two as a ValueError.
[[noreturn]] void raise(nb::handle type, const std::string& message);
[[noreturn]] void refuse(const std::string& message);
inline void require(bool holds, const char* message) {
  if (!holds) refuse(message);
}

// Raises the exception that stands for a failure of the C API.
void check(attune_status status);

// Calls the C API without the GIL: a launch can wait for room in a queue, and in the simulator it runs the
// kernel.
template <class... Parameters>
attune_status unlocked(attune_status (*function)(Parameters...),
                       std::type_identity_t<Parameters>... arguments) {
  const nb::gil_scoped_release release;
  return function(arguments...);
}

void add_exceptions(nb::module_& module);

}  // namespace attune::binding
