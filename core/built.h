#pragma once

#include <optional>
#include <string>

#include "core/kernel.h"

namespace attune {

// What came of compiling a kernel.
struct Built {
  std::optional<Kernel> kernel;
  std::string failure;  // Why there is no kernel.
};

}  // namespace attune
