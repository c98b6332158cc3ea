#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace attune::sim::harness {

// Fits the named constants of a chip's timing model to the published rows that are marked for it, and prints
// them.
void fit_constants(const std::filesystem::path& checkout, const std::string& chip,
                   const std::vector<const char*>& names);

}  // namespace attune::sim::harness
