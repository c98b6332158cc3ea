#include "db/winners.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <tuple>

#include "core/contract.h"

namespace attune {
namespace {

// A candidate, as different runs know it.
using Identity = std::tuple<std::string, std::string, int>;

Identity identity_of(const Measurement& row) { return {row.schedule, row.code_digest, row.splits}; }

// A verified row that may win.
struct Entrant {
  const Measurement* row = nullptr;
  bool stale = false;
  // A later run got other code from the same Schedule. This lets a retimed winner replace its earlier self
  // where there is no compiler to say which of the two is stale.
  bool superseded = false;
};

// One run's rows for one contest.
struct Heat {
  const Measurement* baseline = nullptr;
  std::vector<const Measurement*> timed;
  std::vector<Entrant> eligible;
};

// The heats that can be compared with each other, oldest first.
using League = std::vector<const Heat*>;

double median_ratio(const League& league, const Identity& candidate) {
  std::vector<double> ratios;
  for (const Heat* heat : league) {
    // Of a candidate's rows, that of the race has the most samples, and was timed in turns with the
    // baseline's.
    const Measurement* raced = nullptr;
    for (const Measurement* row : heat->timed) {
      if (identity_of(*row) == candidate && (raced == nullptr || row->samples > raced->samples)) raced = row;
    }
    if (raced != nullptr) ratios.push_back(raced->median_us / heat->baseline->median_us);
  }
  std::ranges::sort(ratios);
  return (ratios[(ratios.size() - 1) / 2] + ratios[ratios.size() / 2]) / 2;
}

std::optional<Winner> champion_of(const League& league) {
  std::map<Identity, std::pair<Entrant, const Heat*>> candidates;
  Search search = Search::kCutShort;
  for (const Heat* heat : league) {
    for (const Entrant& entrant : heat->eligible) {
      candidates[identity_of(*entrant.row)] = {entrant, heat};
      if (!entrant.superseded) search = std::max(search, timing_note(*entrant.row).search);
    }
  }
  if (candidates.empty()) return std::nullopt;
  const auto score = [&](const auto& candidate) {
    const Entrant& entrant = candidate.second.first;
    return std::tuple(entrant.stale, entrant.superseded, median_ratio(league, candidate.first));
  };
  const auto [best, heat] = std::ranges::min_element(candidates, {}, score)->second;
  return Winner{*best.row, heat->baseline->median_us, best.stale, search};
}

std::optional<Winner> winner_of(std::map<Run, Heat>& heats) {
  std::map<std::tuple<Source, std::string, Identity>, League> leagues;
  for (auto& [run, heat] : heats) {
    if (heat.baseline == nullptr && !heat.eligible.empty()) heat.baseline = heat.eligible.front().row;
    // An estimate's driver names the timing model and its constants.
    const std::string model = run.source == Source::kEstimated ? run.driver : "";
    if (heat.baseline != nullptr) leagues[{run.source, model, identity_of(*heat.baseline)}].push_back(&heat);
  }
  std::map<std::tuple<Source, bool, Run>, Winner> champions;
  for (const auto& [key, league] : leagues) {
    if (const auto champion = champion_of(league))
      champions[{std::get<Source>(key), !champion->stale, league.back()->baseline->run}] = *champion;
  }
  if (champions.empty()) return std::nullopt;
  return champions.rbegin()->second;
}

using ScheduleKey = std::tuple<std::string_view, std::string_view, std::string_view>;

ScheduleKey schedule_key(const Measurement& row) { return {row.run.arch, row.problem, row.schedule}; }

}  // namespace

Contest contest_of(const Measurement& row) {
  return {row.run.arch, row.run.compute_units, row.problem, row.shape};
}

std::optional<std::string> why_unreadable(const Measurement& row) {
  const char* part = "chip";
  try {
    const auto arch = parse_value<Arch>(row.run.arch, "arch");
    part = "problem";
    const std::string contract = contract_name(arch, parse_problem(row.problem));
    part = "shape";
    if (has_time(row.status)) parse_shape(row.shape);
    if (row.contract == contract) return std::nullopt;
    return "of the invariant contract '" + row.contract + "', where this attune has '" + contract + "'";
  } catch (const InputError& error) {
    return std::string("unknown ") + part + ": " + error.what();
  }
}

Standings find_winners(std::span<const Measurement> rows, const WhySkipped& why_skipped,
                       const IsStale& is_stale) {
  std::set<std::string> condemned;
  std::map<ScheduleKey, const Measurement*> newest_rows;
  for (const Measurement& row : rows) {
    if (condemns(row.status)) condemned.insert(row.code_digest);
    if (row.status == Status::kUncompiled) continue;
    const Measurement*& newest = newest_rows[schedule_key(row)];
    if (newest == nullptr || newest->run.id < row.run.id) newest = &row;
  }
  Standings standings;
  std::map<Contest, std::map<Run, Heat>> contests;
  for (const Measurement& row : rows) {
    if (!has_time(row.status)) continue;
    Heat& heat = contests[contest_of(row)][row.run];
    heat.timed.push_back(&row);
    if (row.baseline) heat.baseline = &row;
    if (row.status != Status::kVerified) continue;
    auto reason = why_unreadable(row);
    if (!reason && condemned.contains(row.code_digest)) reason = "the same code failed in another row";
    if (!reason && why_skipped) reason = why_skipped(row);
    if (reason) {
      ++standings.skipped[*reason];
    } else {
      const Measurement& newest = *newest_rows.at(schedule_key(row));
      heat.eligible.push_back(
          {.row = &row,
           .stale = is_stale && is_stale(row),
           .superseded = newest.run.id > row.run.id && newest.code_digest != row.code_digest});
    }
  }
  for (auto& [contest, heats] : contests) {
    if (auto winner = winner_of(heats)) standings.winners.push_back(std::move(*winner));
  }
  // By number, where the names would put batch 128 before batch 8.
  std::ranges::sort(standings.winners, {}, [](const Winner& winner) {
    const Measurement& row = winner.row;
    const Shape shape = parse_shape(row.shape);
    return std::tuple(row.run.arch, row.run.compute_units, row.problem, shape.heads_q, shape.heads_kv,
                      shape.seqlen_q, shape);
  });
  return standings;
}

Pack pack_winners(std::span<const Winner> winners,
                  const std::function<const Kernel&(const Measurement&)>& kernel_of) {
  Pack pack;
  for (const Winner& winner : winners) {
    const Measurement& row = winner.row;
    pack.tuned.push_back({pack.add(kernel_of(row)), row.run.compute_units, parse_shape(row.shape), row.splits,
                          row.run.source == Source::kMeasured, winner.stale});
  }
  return pack;
}

}  // namespace attune
