#pragma once

#include <filesystem>
#include <string>

#include "simulator/attune_sim.h"
#include "simulator/checks/findings.h"

namespace attune::sim {

// What attune_sim_replay does. Returns its report.
std::string replay(const std::filesystem::path& code_object, const std::filesystem::path& description,
                   attune_sim_mode mode, CheckOptions options);

}  // namespace attune::sim
