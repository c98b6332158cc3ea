#include "tuner/packaging/upkeep.h"

#include <algorithm>
#include <ctime>
#include <set>
#include <tuple>

#include "tuner/packaging/packing.h"

namespace attune {
namespace {

void require_date(const std::string& text) {
  std::tm date{};
  const char* end = strptime(text.c_str(), "%Y-%m-%d", &date);
  if (end == nullptr || *end != '\0' || text.size() != std::string_view("YYYY-MM-DD").size()) {
    throw InputError("a date is written YYYY-MM-DD, not '" + text + "'");
  }
}

// Rows that this version cannot read may be a newer one's, so they are not called stale.
std::set<std::string> stale_digests(const Database& database, const Toolchain& toolchain, int jobs) {
  std::vector<Measurement> rows;
  std::set<std::tuple<std::string, std::string, std::string>> seen;
  database.for_each([&](const Measurement& row) {
    if (row.code_digest.empty() || !seen.emplace(row.problem, row.schedule, row.code_digest).second) return;
    if (!why_unreadable(row)) rows.push_back(row);
  });
  const Regenerated regenerated(toolchain, rows, jobs);
  std::set<std::string> stale;
  for (const Measurement& row : rows) {
    if (regenerated.why_stale(row)) stale.insert(row.code_digest);
  }
  for (const Measurement& row : rows) {
    if (!regenerated.why_stale(row)) stale.erase(row.code_digest);
  }
  return stale;
}

}  // namespace

Standings audit(const Database& database, const Toolchain* toolchain, int jobs) {
  database.check();
  const std::vector<Measurement> rows = database.decisive_rows();
  if (toolchain == nullptr) return find_winners(rows);
  std::vector<Measurement> verified = rows;
  std::erase_if(verified, [](const Measurement& row) { return row.status != Status::kVerified; });
  const Regenerated regenerated(*toolchain, verified, jobs);
  return find_winners(rows, [&](const Measurement& row) { return regenerated.why_stale(row); });
}

int64_t prune(Database& database, const Unwanted& unwanted, const Toolchain* toolchain, int jobs) {
  if (!unwanted.before.empty()) require_date(unwanted.before);
  const std::set<std::string> stale =
      unwanted.stale ? stale_digests(database, *toolchain, jobs) : std::set<std::string>();
  const std::vector<Measurement> decisive = database.decisive_rows();
  return database.remove_if([&](const Measurement& row) {
    const bool loser =
        row.status == Status::kTimed && !row.baseline && !std::ranges::binary_search(decisive, row);
    return (unwanted.losers && loser) || (unwanted.estimates && row.run.source == Source::kEstimated) ||
           (unwanted.failures && is_failure(row.status)) || stale.contains(row.code_digest) ||
           row.run.id < unwanted.before;
  });
}

}  // namespace attune
