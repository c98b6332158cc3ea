#include "cli/winner_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "core/work_list.h"
#include "tuner/measure/peaks.h"

namespace attune {

std::vector<std::string> skip_notes(const Standings& standings) {
  std::vector<std::string> notes;
  notes.reserve(standings.skipped.size());
  for (const auto& [reason, count] : standings.skipped) {
    notes.push_back("skipped " + std::to_string(count) + (count == 1 ? " row: " : " rows: ") + reason);
  }
  return notes;
}

void add_upgrade_report(const Review& review, Output& output) {
  std::vector<StaleWinner> carried_over;
  for (const Winner& winner : review.standings().winners) {
    if (winner.stale) carried_over.push_back({winner.row});
  }
  if (!carried_over.empty()) {
    output.notes.push_back(fmt::format("stale winners carried over and not retimed: {}. {} retimes them",
                                       count_by_device(carried_over), kRefreshCommand));
  }
  std::set<Contest> packed;
  for (const Winner& winner : review.standings().winners) packed.insert(contest_of(winner.row));
  int64_t lost = 0;
  for (const auto& [row, why_lost] : review.stale()) {
    if (!why_lost) continue;
    ++lost;
    output.notes.push_back(fmt::format(
        "{} {} at {} falls back to {}, since its winner {} is lost: {}", row.run.arch, row.problem, row.shape,
        packed.contains(contest_of(row)) ? "another verified schedule"
                                         : "the default, or a near shape's winner",
        row.schedule, *why_lost));
  }
  output.facts.emplace_back("carried_over", std::ssize(carried_over));
  output.facts.emplace_back("lost_winners", lost);
  std::ranges::copy(skip_notes(review.standings()), std::back_inserter(output.notes));
}

Output winners_output(const Standings& standings) {
  Table table{"winners",
              {{"arch", Column::kHeading},
               {"model", Column::kHeading},
               {"compute_units", Column::kNowhere},
               {"problem", Column::kHeading},
               {"pass", Column::kNowhere},
               {"contract", Column::kHeading},
               {"shape", Column::kNowhere},
               {"batch"},
               {"heads"},
               {"seqlen_q"},
               {"seqlen_kv"},
               {"mix", Column::kRemark},
               {"time_us"},
               {"default_us"},
               {"source"},
               {"splits"},
               {"schedule"},
               {"spread", Column::kNowhere},
               {"error", Column::kNowhere},
               {"code_digest", Column::kNowhere},
               {"run", Column::kNowhere},
               {"driver", Column::kNowhere},
               {"compiler", Column::kNowhere},
               {"gain", Column::kNowhere},
               {"roofline", Column::kNowhere},
               {"search", Column::kNowhere},
               {"clock_mhz", Column::kNowhere},
               {"memory_clock_mhz", Column::kNowhere},
               {"partition", Column::kNowhere}}};
  for (const Winner& winner : standings.winners) {
    const Measurement& row = winner.row;
    const Shape shape = parse_shape(row.shape);
    const std::optional<double> roofline = share_of_roofline(row);
    const Conditions conditions = timing_note(row);
    const auto if_known = [](int mhz) { return mhz > 0 ? Cell(mhz) : Cell(); };
    table.rows.push_back({row.run.arch,
                          row.run.model,
                          row.run.compute_units,
                          row.problem,
                          to_string(parse_problem(row.problem).pass),
                          row.contract,
                          row.shape,
                          shape.batch,
                          std::to_string(shape.heads_q) + "/" + std::to_string(shape.heads_kv),
                          shape.seqlen_q,
                          shape.seqlen_kv,
                          mix_summary(shape),
                          row.median_us,
                          winner.baseline_us,
                          to_string(row.run.source),
                          row.splits,
                          row.schedule,
                          row.spread,
                          row.error,
                          row.code_digest,
                          row.run.id,
                          row.run.driver,
                          row.run.compiler,
                          winner.baseline_us / row.median_us,
                          roofline ? Cell(*roofline) : Cell(),
                          to_string(winner.search),
                          if_known(conditions.clock_mhz),
                          if_known(conditions.memory_clock_mhz),
                          conditions.partition});
  }
  return {.tables = {table}, .notes = skip_notes(standings)};
}

Table narrow_winner_table(const Standings& standings) {
  const auto number = [](const char* name) { return Column{.name = name, .is_number = true}; };
  Table table{"winners",
              {{"device", Column::kHeading},
               {"problem", Column::kHeading},
               {"batch"},
               number("heads"),
               number("queries"),
               number("keys"),
               {"time_us"},
               number("gain"),
               number("roofline"),
               {"search"},
               number("splits"),
               {"schedule", Column::kLegend}}};
  for (const Winner& winner : standings.winners) {
    const Measurement& row = winner.row;
    const Shape shape = parse_shape(row.shape);
    const std::optional<double> roofline = share_of_roofline(row);
    const auto length = [&](int longest) {
      return fmt::format("{}{}", shape.is_mixed() ? "<=" : "", longest);
    };
    table.rows.push_back(
        {fmt::format("{} {}, {} times", row.run.arch, row.run.model, to_string(row.run.source)), row.problem,
         shape.batch, fmt::format("{}/{}", shape.heads_q, shape.heads_kv), length(shape.seqlen_q),
         length(shape.seqlen_kv), row.median_us, fmt::format("{:.2f}x", winner.baseline_us / row.median_us),
         roofline ? fmt::format("{:.0f}%", 100 * *roofline) : "-", to_string(winner.search),
         is_listed(row.splits) ? "list" : std::to_string(row.splits), row.schedule});
  }
  return table;
}

}  // namespace attune
