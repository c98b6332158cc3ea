#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

namespace attune {

namespace fs = std::filesystem;

fs::path own_binary() {
  Dl_info info;
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_binary), &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP);
  const bool in_library = map != nullptr && map->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(in_library ? map->l_name : "/proc/self/exe", ignored);
}

SharedLibrary::SharedLibrary(std::string_view what, const std::vector<std::string>& names,
                             const char* variable) {
  const auto chosen = variable != nullptr ? environment(variable) : std::nullopt;
  std::string failures;
  for (const std::string& name : chosen ? std::vector{*chosen} : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    // The loader names the file that is at fault, which may be one that this one needs.
    const std::string failure = dlerror();
    failures.append(failures.empty() ? "" : "; ")
        .append(failure.starts_with(name) ? "" : name + ": ")
        .append(failure);
  }
  if (variable != nullptr)
    failures += chosen ? std::string(". ") + variable + " names it"
                       : std::string(". Set ") + variable + " to its path";
  throw InputError("cannot load " + std::string(what) + ": " + failures);
}

std::string SharedLibrary::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void* SharedLibrary::address_of(const char* name) const { return dlsym(handle_, name); }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path installed_file(std::string_view name) {
  const fs::path folder = own_binary().parent_path();
  std::error_code ignored;
  for (const fs::path& place : {folder, folder.parent_path() / "lib", folder.parent_path() / "bin"}) {
    if (!folder.empty() && fs::exists(place / name, ignored)) return place / name;
  }
  return name;
}

}  // namespace attune
