// NVIDIA's assembler, which is optional: without it the driver compiles PTX when a kernel is loaded.
//
// It is $ATTUNE_PTXAS (empty for none), else the first on $PATH, else the one in /usr/local/cuda/bin.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "generator/code_object.h"

namespace attune {

// Nothing if there is no ptxas.
const std::optional<std::string>& ptxas_version();

CodeObject assemble_ptx(std::string_view ptx);

}  // namespace attune
