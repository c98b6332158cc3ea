#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace attune {

// A library opened with RTLD_LOCAL. It is never closed: GPU drivers do not survive being unloaded.
class SharedLibrary {
 public:
  // Opens the one that the environment's `variable` names, or else the first of `names` that loads. Throws
  // InputError, naming `what` and why each failed, if none does.
  SharedLibrary(std::string_view what, const std::vector<std::string>& names, const char* variable = nullptr);

  std::string path() const;

  // Null if the library lacks the symbol.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

  // The same for a GPU driver, but throws InputError.
  template <class Function>
  Function* required(const char* name) const {
    auto* function = find<Function>(name);
    if (function == nullptr)
      throw InputError(path() + " is too old, or is not the GPU's driver: it lacks " + name);
    return function;
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

// The program or shared library that holds this code.
std::filesystem::path own_binary();

// The path of one of attune's own files: beside that binary, or in ../lib or ../bin from there. If it is in
// none of them, just `name`, which leaves the search to the system.
std::filesystem::path installed_file(std::string_view name);

}  // namespace attune
