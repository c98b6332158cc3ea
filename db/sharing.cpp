#include "db/sharing.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include "core/digest.h"
#include "core/file.h"
#include "core/text/row_file.h"
#include "core/text/row_text.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

Addition add_each(const fs::path& output, std::span<const fs::path> inputs,
                  const std::function<void(const fs::path&, DatabaseWriter&)>& add) {
  const auto add_to = [&](Database& database) {
    const int64_t new_rows = database.write([&](DatabaseWriter& writer) {
      for (const fs::path& input : inputs) add(input, writer);
    });
    return Addition{new_rows, database.size()};
  };
  if (is_stream(output)) {
    Database database = Database::in_memory();
    Addition addition = add_to(database);
    write_file(output, database.bytes());
    return addition;
  }
  std::error_code ignored;
  for (const fs::path& input : inputs) {
    if (fs::equivalent(input, output, ignored)) {
      throw InputError(input.string() + " is both the output and an input; the output keeps its own rows");
    }
  }
  const bool existed = fs::exists(output, ignored);
  try {
    Database database = Database::writer(output);
    return add_to(database);
  } catch (const Error&) {
    // Another process may have begun to write the new file meanwhile.
    if (!existed && fs::exists(output, ignored) && Database::reader(output).size() == 0)
      fs::remove(output, ignored);
    throw;
  }
}

}  // namespace

Addition merge(const fs::path& output, std::span<const fs::path> inputs) {
  return add_each(output, inputs,
                  [](const fs::path& input, DatabaseWriter& writer) { writer.add(Database::reader(input)); });
}

Addition import_text(const fs::path& output, std::span<const fs::path> inputs) {
  std::vector<std::string> warnings;
  Addition addition = add_each(output, inputs, [&](const fs::path& input, DatabaseWriter& writer) {
    const RowFile file = read_measurements(input, [&](const Measurement& row) { writer.add(row); });
    warnings.insert(warnings.end(), file.warnings.begin(), file.warnings.end());
  });
  addition.warnings = std::move(warnings);
  return addition;
}

std::string export_text(const Database& database, int64_t* damaged) {
  std::vector<std::string> lines;
  database.for_each([&](const Measurement& row) { lines.push_back(to_string(row)); }, damaged);
  std::ranges::sort(lines);
  std::string text = measurement_header() + '\n';
  for (const std::string& line : lines) text.append(line) += '\n';
  return text;
}

Difference diff(const Database& before, const Database& after) {
  Difference difference;
  std::unordered_set<std::string> unmatched;
  before.for_each([&](const Measurement& row) { unmatched.insert(digest(to_string(row))); });
  after.for_each([&](const Measurement& row) {
    difference.rows_only_after += unmatched.erase(digest(to_string(row))) == 0;
  });
  difference.rows_only_before = std::ssize(unmatched);

  std::map<Contest, Difference::Change> contests;
  for (const Winner& winner : find_winners(before.decisive_rows()).winners) {
    contests[contest_of(winner.row)].before = winner;
  }
  for (const Winner& winner : find_winners(after.decisive_rows()).winners) {
    contests[contest_of(winner.row)].after = winner;
  }
  const auto choice = [](const Winner& winner) {
    return std::tie(winner.row.schedule, winner.row.code_digest, winner.row.splits, winner.row.run.source);
  };
  for (auto& [contest, change] : contests) {
    if (!change.before || !change.after || choice(*change.before) != choice(*change.after)) {
      difference.changes.push_back(std::move(change));
    }
  }
  return difference;
}

}  // namespace attune
