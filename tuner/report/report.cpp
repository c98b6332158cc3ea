#include "tuner/report/report.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/work_list.h"
#include "tuner/measure/least_cost.h"
#include "tuner/measure/peaks.h"
#include "tuner/report/charts.h"

namespace attune {
namespace {

constexpr const char* kStyle = R"(
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5b6675; --line: #d9dee5; --paper: #fff;
        --measured: #0a6b4b; --estimated: #a85a00; --default: #c22d4a }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa5b4; --line: #343c48; --paper: #14181e;
        --measured: #55d0a2; --estimated: #f0a850; --default: #ff7c94 } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); margin: 2em auto;
       padding: 0 1em; max-width: 96em; overflow-wrap: anywhere }
h2 { margin-top: 2em; border-bottom: 1px solid var(--line) } h3 { font: 600 13px monospace; margin-top: 2em }
p { color: var(--soft); max-width: 60em } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 3px 6px; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--line) }
th { color: var(--soft); font-weight: 600; white-space: normal; overflow-wrap: normal } .text { text-align: left } code { font-size: 12px }
.length { white-space: normal; min-width: 7em; overflow-wrap: normal }
.long { text-align: left; white-space: normal; min-width: 16em }
.measured { color: var(--measured); fill: var(--measured) }
.estimated { color: var(--estimated); font-style: italic; fill: none; stroke: var(--estimated); stroke-width: 1.5;
             pointer-events: all }
svg { vertical-align: middle } svg text { fill: var(--soft); font-size: 12px } .chart { max-width: 724px; flex: 1 1 30em }
svg .label { fill: var(--ink); font-size: 10px; paint-order: stroke; stroke: var(--paper); stroke-width: 3 }
.leader { stroke: var(--soft); stroke-width: .5 } .bar { fill: var(--soft) } .cut-short { color: var(--default) }
.charts { display: flex; flex-wrap: wrap; gap: 1em } h4 { margin-bottom: 0 }
.grid { stroke: var(--line) } .roof { stroke: var(--ink); stroke-width: 1.5; fill: none }
.candidate { stroke: var(--soft); opacity: .7 } .default { stroke: var(--default); stroke-width: 2 }
)";

struct RunFacts {
  int64_t rows = 0;
  std::set<int> clocks_mhz, memory_clocks_mhz;
  std::string partition;
};

struct Contents {
  Standings standings;
  std::map<Contest, Times> times;
  std::vector<Measurement> failures;
  std::map<Run, RunFacts> runs;
};

Contents gather(const Database& database) {
  Contents contents{find_winners(database.decisive_rows())};
  std::map<Contest, const Winner*> winners;
  for (const Winner& winner : contents.standings.winners) winners[contest_of(winner.row)] = &winner;
  database.for_each([&](const Measurement& row) {
    RunFacts& facts = contents.runs[row.run];
    ++facts.rows;
    if (is_failure(row.status)) contents.failures.push_back(row);
    if (!has_time(row.status)) return;
    const Conditions conditions = timing_note(row);
    facts.clocks_mhz.insert(conditions.clock_mhz);
    facts.memory_clocks_mhz.insert(conditions.memory_clock_mhz);
    facts.partition = conditions.partition;
    const auto winner = winners.find(contest_of(row));
    if (winner != winners.end()) add_if_comparable(*winner->second, row, contents.times[winner->first]);
  });
  std::ranges::sort(contents.failures);
  return contents;
}

Html table(const Html& header, const Html& rows) {
  return html(R"(<div class="scroll"><table><tr>{}</tr>{}</table></div>)", header, rows);
}

Html source_cell(Source source) { return html(R"(<td class="text {0}">{0}</td>)", to_string(source)); }

std::string length_text(const Shape& shape, int longest, int64_t all) {
  return shape.is_mixed() ? fmt::format("up to {}, {} in all", longest, all) : std::to_string(longest);
}

std::string splits_text(int splits) {
  if (splits == kUnsplitList) return "list, whole tiles";
  return is_listed(splits) ? fmt::format("list, {}+ keys", -splits) : std::to_string(splits);
}

Html winner_table(const Contents& contents, std::span<const Winner> winners) {
  Html rows;
  std::vector<std::string> schedules;
  for (const Winner& winner : winners) {
    const Measurement& row = winner.row;
    const Shape shape = parse_shape(row.shape);
    const Cost cost = least_cost(parse_problem(row.problem), shape);
    const size_t number = std::ranges::find(schedules, row.schedule) - schedules.begin() + 1;
    if (number > schedules.size()) schedules.push_back(row.schedule);
    std::vector<double> times_us;
    for (const Timed& timed : contents.times.at(contest_of(row)))
      times_us.push_back(timed.over_baseline * winner.baseline_us);
    const std::optional<double> share = share_of_roofline(row);
    rows += html(
        R"(<tr><th>{}</th><td>{}</td><td>{}/{}</td><td class="length">{}</td><td class="length">{}</td><td>{:.2f}</td><td>{:.2f}</td><td>{:.2f}×</td>{})"
        R"(<td>{:.1f}</td><td>{:.2f}</td><td>{}</td><td class="text {}">{}</td><td>{}</td><td>{}</td><td>{}</td></tr>)",
        &winner - winners.data() + 1, shape.batch, shape.heads_q, shape.heads_kv,
        length_text(shape, shape.seqlen_q, shape.tokens_q()),
        length_text(shape, shape.seqlen_kv, shape.tokens_kv()), row.median_us, winner.baseline_us,
        winner.baseline_us / row.median_us, source_cell(row.run.source), cost.flops / row.median_us / 1e6,
        cost.bytes / row.median_us / 1e6, share ? fmt::format("{:.0f}%", 100 * *share) : "",
        to_string(winner.search), to_string(winner.search), spread_strip(winner, times_us),
        splits_text(row.splits), number);
  }
  Html legend;
  for (const std::string& schedule : schedules) legend += html("<li><code>{}</code></li>", schedule);
  Html section = table(
      html(
          R"(<th></th><th>batch</th><th>heads</th><th>queries</th><th>keys</th><th>winner, µs</th><th>default, µs</th>)"
          R"(<th>gain</th><th class="text">time is</th><th>TFLOP/s</th><th>TB/s</th><th>roofline</th><th class="text">search</th>)"
          R"(<th class="text">candidates, 1× to {}×</th><th>splits</th><th>schedule</th>)",
          kSpreadRange),
      rows);
  section += html("<ol>{}</ol>", legend);
  return section;
}

Html gain_sentence(std::span<const Winner> winners, Source source) {
  double log_sum = 0;
  int count = 0;
  for (const Winner& winner : winners) {
    if (winner.row.run.source != source) continue;
    log_sum += std::log(winner.baseline_us / winner.row.median_us);
    ++count;
  }
  if (count == 0) return {};
  return html(
      R"(Shapes with <span class="{0}">{0}</span> times: {1}, on which the winners are {2:.2f}× as fast as the )"
      "defaults, as a geometric mean. ",
      to_string(source), count, std::exp(log_sum / count));
}

std::string pass_sentence(const Problem& problem) {
  return problem.backward() ? "The backward pass, with all its launches. The rates count five products, "
                              "however many the kernels run, and the bytes count the gradients."
                            : "The forward pass.";
}

Html knob_section(std::span<const Times> times) {
  constexpr double kLeastShown = 1.001;
  Html rows;
  std::string negligible;
  const std::vector<KnobWorth> worths = knob_worths(times);
  for (const KnobWorth& worth : worths) {
    if (worth.mean < kLeastShown) {
      negligible += (negligible.empty() ? "" : ", ") + worth.key;
      continue;
    }
    std::string values;
    for (const auto& [value, wins] : worth.wins)
      values += fmt::format("{}{} ({})", values.empty() ? "" : ", ", value, wins);
    rows += html(
        R"(<tr><td class="text"><code>{}</code></td><td>{}</td><td>{:.1f}%</td><td>{:.1f}%</td><td class="long">{}</td></tr>)",
        worth.key, bar(std::log(worth.mean) / std::log(worths.front().mean)), 100 * (worth.mean - 1),
        100 * (worth.most - 1), values);
  }
  if (rows.markup.empty()) return {};
  Html section = html(
      "<h4>Which knobs mattered</h4><p>The time that would be lost if a knob had to keep its value in the "
      "default, with the others free, among the candidates that were timed.</p>{}",
      table(html(R"(<th class="text">knob</th><th></th><th>mean</th><th>most</th>)"
                 R"(<th class="text">best values, with their numbers of shapes</th>)"),
            rows));
  if (!negligible.empty()) section += html("<p>Under 0.1%: {}.</p>", negligible);
  return section;
}

Html problem_section(const Contents& contents, std::span<const Winner> winners) {
  std::vector<Times> times;
  for (const Winner& winner : winners) times.push_back(contents.times.at(contest_of(winner.row)));
  const std::vector<GainStep> steps = gain_steps(times);
  const std::string& problem = winners.front().row.problem;
  return html(R"(<h3>{}</h3><p>{}</p><div class="charts">{}{}</div>{}{})", problem,
              pass_sentence(parse_problem(problem)), roofline(winners),
              steps.empty() ? Html{} : gain_chart(steps), winner_table(contents, winners),
              knob_section(times));
}

Html chip_section(const Contents& contents, std::span<const Winner> winners) {
  const Run& run = winners.front().row.run;
  Html section = html("<h2>{}: {}, {} compute units</h2><p>{}{}</p>", run.model, run.arch, run.compute_units,
                      gain_sentence(winners, Source::kMeasured), gain_sentence(winners, Source::kEstimated));
  std::map<std::string, std::vector<Winner>> problems;
  for (const Winner& winner : winners) problems[winner.row.problem].push_back(winner);
  for (const auto& [problem, own] : problems) section += problem_section(contents, own);
  return section;
}

Html failure_section(const Contents& contents) {
  Html rows;
  for (const Measurement& row : contents.failures) {
    rows += html(
        R"(<tr><td class="text">{}</td><td class="text">{}</td><td class="long"><code>{}<br>{}<br>{}</code></td>)"
        R"(<td class="long">{}</td></tr>)",
        to_string(row.status), row.run.arch, row.problem, row.schedule, row.shape, row.detail);
  }
  Html section = html("<h2>Failures</h2>");
  section += contents.failures.empty()
                 ? html("<p>No candidate failed.</p>")
                 : table(html(R"(<th class="text">status</th><th class="text">arch</th>)"
                              R"(<th class="text">candidate</th><th class="text">cause</th>)"),
                         rows);
  for (const auto& [reason, count] : contents.standings.skipped)
    section += html("<p>Rows skipped, {}: {}</p>", count, reason);
  return section;
}

std::string range_text(std::set<int> values) {
  values.erase(0);
  if (values.size() < 2) return values.empty() ? "" : std::to_string(*values.begin());
  return fmt::format("{} to {}", *values.begin(), *values.rbegin());
}

Html run_section(const Contents& contents) {
  Html rows;
  for (const auto& [run, facts] : contents.runs) {
    rows +=
        html(R"(<tr><td class="text">{}</td><td class="text">{}</td>{}<td>{}</td><td class="text">{}</td>)"
             R"(<td class="text">{}</td><td>{}</td><td>{}</td><td class="text">{}</td></tr>)",
             run.id, run.model, source_cell(run.source), facts.rows, run.driver, run.compiler,
             range_text(facts.clocks_mhz), range_text(facts.memory_clocks_mhz), facts.partition);
  }
  return html(
      "<h2>Runs</h2>{}",
      table(html(R"(<th class="text">run</th><th class="text">device</th><th class="text">times are</th>)"
                 R"(<th>rows</th><th class="text">driver</th><th class="text">compiler</th>)"
                 R"(<th>clock, MHz</th><th>memory, MHz</th><th class="text">partition</th>)"),
            rows));
}

}  // namespace

std::string render_report(const Database& database, const std::string& title) {
  const Contents contents = gather(database);
  std::map<std::tuple<std::string, int, std::string>, std::vector<Winner>> chips;
  for (const Winner& winner : contents.standings.winners) {
    chips[{winner.row.run.arch, winner.row.run.compute_units, winner.row.run.model}].push_back(winner);
  }
  Html sections = chips.empty() ? html("<p>There are no winners yet.</p>") : Html{};
  for (const auto& [chip, winners] : chips) sections += chip_section(contents, winners);
  return html(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>attune: {0}</title><style>{1}</style></head>
<body><h1>attune: {0}</h1>
<p><span class="measured">Measured</span> times, the solid points, come from a GPU. <span class="estimated">Estimated</span>
times, the hollow points, come from the simulator's model and are not measurements. A point's number is its row in
the table below. In a strip of candidates each tick
is a candidate's time over the winner's, on a log scale, and the tall one is the default.</p>
{2}
{3}
{4}
</body></html>
)",
              title, Html{kStyle}, sections, failure_section(contents), run_section(contents))
      .markup;
}

}  // namespace attune
