#pragma once

#include "cli/table.h"
#include "db/winners.h"
#include "tuner/packaging/review.h"

namespace attune {

// "skipped 3 rows: <reason>", for each reason.
std::vector<std::string> skip_notes(const Standings& standings);

// Adds what a pack does with the stale winners, and the rows that it skips.
void add_upgrade_report(const Review& review, Output& output);

Output winners_output(const Standings& standings);
// What `tune` shows a person of them, in 100 columns.
Table narrow_winner_table(const Standings& standings);

}  // namespace attune
