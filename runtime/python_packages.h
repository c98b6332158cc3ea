// Files that pip installed, found without running Python.
#pragma once

#include <filesystem>
#include <vector>

namespace attune {

// Each of `files`, which are relative to site-packages, wherever it exists. The environment that holds
// attune's own wheel comes first, then those whose bin folder is on $PATH, and then that of `pip install
// --user`.
std::vector<std::filesystem::path> find_in_python_packages(const std::vector<std::filesystem::path>& files);

}  // namespace attune
