// Files of rows, as people's tools save them: exports, and the results of attune-worker.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/measurement.h"

namespace attune {

struct RowFile {
  std::vector<std::string> warnings;
  bool appendable = false;  // It is as attune writes it, and ends with a newline.
};

// Visits the rows. A last line that is cut short is what a killed writer leaves: it is left out, with a
// warning. Throws InputError, with the line, at anything else that is not a whole row.
RowFile read_measurements(const std::filesystem::path& path, const std::function<void(Measurement)>& visit);

}  // namespace attune
