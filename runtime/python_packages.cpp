#include "runtime/python_packages.h"

#include <algorithm>
#include <sstream>

#include "runtime/shared_library.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> python_prefixes() {
  std::vector<fs::path> prefixes;
  std::istringstream path(environment("PATH").value_or(""));
  for (std::string bin; std::getline(path, bin, ':');) {
    // A relative entry would let the current folder choose the library.
    if (bin.starts_with('/')) prefixes.push_back(fs::path(bin) / "..");
  }
  if (const auto home = environment("HOME")) prefixes.push_back(fs::path(*home) / ".local");
  return prefixes;
}

std::vector<fs::path> package_folders() {
  // The compiler wheel's programs are in site-packages/attune_compiler/bin.
  std::vector<fs::path> folders;
  if (const fs::path package = own_binary().parent_path().parent_path();
      package.filename() == "attune_compiler")
    folders.push_back(package.parent_path());
  for (const fs::path& prefix : python_prefixes()) {
    std::error_code ignored;
    for (const fs::path& python : fs::directory_iterator(prefix / "lib", ignored)) {
      if (!python.filename().string().starts_with("python3")) continue;
      folders.push_back(python / "site-packages");
      folders.push_back(python / "dist-packages");  // Debian's and Ubuntu's name, outside a venv.
    }
  }
  return folders;
}

}  // namespace

std::vector<fs::path> find_in_python_packages(const std::vector<fs::path>& files) {
  std::vector<fs::path> found;
  for (const fs::path& folder : package_folders()) {
    for (const fs::path& file : files) {
      const fs::path path = (folder / file).lexically_normal();
      std::error_code ignored;
      if (fs::exists(path, ignored) && std::ranges::find(found, path) == found.end()) found.push_back(path);
    }
  }
  return found;
}

}  // namespace attune
