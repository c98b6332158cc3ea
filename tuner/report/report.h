#pragma once

#include <string>

#include "db/database.h"

namespace attune {

// One HTML page that loads nothing and runs no script.
std::string render_report(const Database& database, const std::string& title);

}  // namespace attune
