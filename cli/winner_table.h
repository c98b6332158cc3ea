#pragma once

#include "cli/table.h"
#include "db/winners.h"

namespace attune {

// "skipped 3 rows: <reason>", for each reason.
std::vector<std::string> skip_notes(const Standings& standings);

Output winners_output(const Standings& standings);

}  // namespace attune
