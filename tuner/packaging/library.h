#pragma once

#include <filesystem>

#include "core/pack.h"

namespace attune {

// Writes libattune with the pack inside, as a static and a shared library, with its headers and a CMake
// package. It runs a C++ compiler ($CXX, or the first of c++, clang++ and clang++-22) and `ar`. If one fails,
// the folder is left as it was.
void write_library(const Pack& pack, const std::filesystem::path& folder);

}  // namespace attune
