#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attune {

// A library opened with RTLD_LOCAL. It is never closed: GPU drivers do not survive being unloaded.
class SharedLibrary {
 public:
  // Opens the first of `names` that loads. Throws InputError, naming `what`, if none does.
  SharedLibrary(std::string_view what, const std::vector<std::string>& names);

  // Null if the library lacks the symbol.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  void* handle_ = nullptr;
};

// The value of an environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

// The path of one of attune's own files: beside the binary that holds this code, or in ../lib or ../bin from
// there. If it is in none of them, just `name`, which leaves the search to the system.
std::filesystem::path installed_file(std::string_view name);

}  // namespace attune
