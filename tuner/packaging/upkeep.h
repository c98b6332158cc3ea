// Checking and pruning a database. Only a compiler can tell which rows are stale.
#pragma once

#include <string>

#include "db/database.h"
#include "db/winners.h"
#include "tuner/toolchain.h"

namespace attune {

// Throws InputError if the file is damaged. With a `toolchain`, stale rows are skipped as a pack would.
Standings audit(const Database& database, const Toolchain* toolchain, int jobs);

// A row goes if any of these names it.
struct Unwanted {
  bool losers = false;  // Times that decide no winner.
  bool estimates = false;
  bool failures = false;  // Their kernels are then tried again.
  bool stale = false;
  std::string before;  // "YYYY-MM-DD": the runs that began earlier.

  bool operator==(const Unwanted&) const = default;
};

// Returns the number of rows removed. `toolchain` is needed only for stale rows.
int64_t prune(Database& database, const Unwanted& unwanted, const Toolchain* toolchain, int jobs);

}  // namespace attune
