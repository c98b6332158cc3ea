// Pruning a database.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "db/database.h"
#include "tuner/toolchain.h"

namespace attune {

// A row goes if any of these names it.
struct Unwanted {
  bool losers = false;  // Times that decide no winner.
  bool estimates = false;
  bool failures = false;  // Their kernels are then tried again.
  bool stale = false;
  std::string before;  // "YYYY-MM-DD": the runs that began earlier.

  bool operator==(const Unwanted&) const = default;
};

struct Pruned {
  int64_t rows = 0;
  int64_t winners = 0;             // Those among the rows.
  std::vector<std::string> notes;  // What the next pack loses with them.
};

// `toolchain` is needed only for stale rows.
Pruned prune(Database& database, const Unwanted& unwanted, const Toolchain* toolchain, int jobs);

}  // namespace attune
