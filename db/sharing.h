// Moving rows between databases. Whatever writes a database does so at once or not at all.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "db/database.h"
#include "db/winners.h"

namespace attune {

struct Addition {
  int64_t new_rows = 0;
  int64_t total_rows = 0;
  std::vector<std::string> warnings;
};

// Adds the inputs' rows and code to `output`, which keeps what it has, or is created. A stream gets a new
// database.
Addition merge(const std::filesystem::path& output, std::span<const std::filesystem::path> inputs);

// The same for text files: exports, and the results of attune-worker.
Addition import_text(const std::filesystem::path& output, std::span<const std::filesystem::path> inputs);

// A header and the sorted rows. Equal sets of rows give equal text. `damaged` is as for Database::for_each.
std::string export_text(const Database& database, int64_t* damaged = nullptr);

struct Difference {
  struct Change {
    std::optional<Winner> before, after;
  };

  int64_t rows_only_before = 0;
  int64_t rows_only_after = 0;
  std::vector<Change> changes;  // The contests whose winners differ in Schedule, code, splits or source.
};

Difference diff(const Database& before, const Database& after);

}  // namespace attune
