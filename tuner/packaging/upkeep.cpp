#include "tuner/packaging/upkeep.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <set>
#include <tuple>

#include "tuner/packaging/review.h"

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
    if (regenerated.is_stale(row)) stale.insert(row.code_digest);
  }
  for (const Measurement& row : rows) {
    if (!regenerated.is_stale(row)) stale.erase(row.code_digest);
  }
  return stale;
}

std::vector<std::string> losses_with_stale_rows(const Review& review, const std::set<std::string>& stale) {
  std::vector<std::string> notes;
  if (!review.stale().empty()) {
    notes.push_back(
        fmt::format("--stale removed stale winners, which `attune tune --refresh` would have retimed: {}. "
                    "Merge a copy of the database to get them back, or tune again",
                    count_by_device(review.stale())));
  }
  const auto failures = std::ranges::count_if(review.rows(), [&](const Measurement& row) {
    return condemns(row.status) && stale.contains(row.code_digest);
  });
  if (failures > 0) {
    notes.push_back(
        fmt::format("--stale removed failures of earlier code: {}. They no longer keep their "
                    "schedules from being a pack's defaults",
                    failures));
  }
  return notes;
}

}  // namespace

Pruned prune(Database& database, const Unwanted& unwanted, const Toolchain* toolchain, int jobs) {
  if (!unwanted.before.empty()) require_date(unwanted.before);
  const std::vector<Measurement> decisive = database.decisive_rows();
  std::vector<Winner> winners = find_winners(decisive).winners;
  std::set<std::string> stale;
  Pruned pruned;
  if (unwanted.stale) {
    stale = stale_digests(database, *toolchain, jobs);
    const Review review(database, toolchain, {.jobs = jobs});
    winners = review.standings().winners;
    pruned.notes = losses_with_stale_rows(review, stale);
  }
  const auto goes = [&](const Measurement& row) {
    const bool loser =
        row.status == Status::kTimed && !row.baseline && !std::ranges::binary_search(decisive, row);
    return (unwanted.losers && loser) || (unwanted.estimates && row.run.source == Source::kEstimated) ||
           (unwanted.failures && is_failure(row.status)) || stale.contains(row.code_digest) ||
           row.run.id < unwanted.before;
  };
  pruned.winners = std::ranges::count_if(winners, goes, &Winner::row);
  pruned.rows = database.remove_if(goes);
  const auto left = chips_and_problems(database.decisive_rows());
  for (const auto& names : chips_and_problems(decisive)) {
    if (left.contains(names)) continue;
    pruned.notes.push_back(
        fmt::format("no row is left for {} {}, so packs will have no kernel for it, not even a default",
                    names.first, names.second));
  }
  return pruned;
}

}  // namespace attune
