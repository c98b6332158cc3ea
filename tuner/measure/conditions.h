// Reads a GPU's clocks and partition mode. attune sets neither.
#pragma once

#include <filesystem>
#include <functional>

#include "core/timing_note.h"
#include "runtime/device.h"

namespace attune {

// Each call of the result reads them afresh. It gives nothing for the simulator, or where the driver says
// nothing, as in a container that hides it.
std::function<Conditions()> watch_conditions(const Device& device);

// From amdgpu's files for one PCI device.
Conditions read_amd_conditions(const std::filesystem::path& folder);

}  // namespace attune
