// A Measurement as one line of tab-separated columns, without the newline.
#pragma once

#include "core/measurement.h"

namespace attune {

// A file of rows begins with it.
std::string measurement_header();

// It holds no control code, and no column that a spreadsheet takes for a formula or an editor would trim.
std::string to_string(const Measurement& row);

// Throws InputError.
Measurement parse_measurement(std::string_view line);

}  // namespace attune
