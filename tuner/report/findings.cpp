#include "tuner/report/findings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tuner/search/knobs.h"

namespace attune {
namespace {

std::string value_of(const Knobs& knobs, const std::string& key) {
  return knobs.contains(key) ? knobs.at(key) : "unset";
}

}  // namespace

void add_if_comparable(const Winner& winner, const Measurement& row, Times& times) {
  const TimingNote note = timing_note(row);
  const Run& own = winner.row.run;
  const bool is_alike = row.run.model == own.model && row.run.source == own.source &&
                        (own.source == Source::kMeasured || row.run.driver == own.driver);
  if (note.over_baseline > 0 && is_alike && note.baseline_id == timing_note(winner.row).baseline_id) {
    times.push_back({row.schedule, note.over_baseline, note.seconds, row.baseline, row == winner.row});
  } else if (row.run == own) {
    times.push_back({row.schedule, row.median_us / winner.baseline_us, 0, row.baseline, row == winner.row});
  }
}

std::vector<GainStep> gain_steps(std::span<const Times> shapes) {
  std::multimap<double, std::pair<size_t, double>> in_order;
  for (size_t shape = 0; shape < shapes.size(); ++shape) {
    // The fastest of many first looks was lucky, and its race says by how much.
    const auto raced = std::ranges::find_if(shapes[shape], &Timed::is_winner);
    for (const Timed& timed : shapes[shape]) {
      if (timed.seconds > 0 && raced != shapes[shape].end())
        in_order.emplace(timed.seconds,
                         std::pair(shape, std::max(timed.over_baseline, raced->over_baseline)));
    }
  }
  std::vector<GainStep> steps;
  std::vector<double> best(shapes.size(), 1);
  double gain = 1;
  for (const auto& [seconds, time] : in_order) {
    const auto [shape, over_baseline] = time;
    if (over_baseline >= best[shape]) continue;
    gain *= std::pow(std::exchange(best[shape], over_baseline) / over_baseline,
                     1.0 / static_cast<double>(shapes.size()));
    steps.push_back({seconds, gain});
  }
  if (!in_order.empty()) steps.push_back({in_order.rbegin()->first, gain});
  return steps;
}

std::vector<KnobWorth> knob_worths(std::span<const Times> shapes) {
  std::map<std::string, Knobs> knobs;
  std::map<std::string, KnobWorth> by_key;
  for (const Times& times : shapes) {
    for (const Timed& timed : times) {
      if (!knobs.contains(timed.schedule)) knobs[timed.schedule] = knobs_of(timed.schedule);
    }
  }
  for (const auto& [schedule, own] : knobs) {
    for (const auto& [key, value] : own) by_key[key].key = key;
  }
  for (const Times& times : shapes) {
    const auto baseline = std::ranges::find_if(times, &Timed::is_baseline);
    const auto winner = std::ranges::find_if(times, &Timed::is_winner);
    if (baseline == times.end() || winner == times.end()) continue;
    for (auto& [key, worth] : by_key) {
      const std::string usual = value_of(knobs.at(baseline->schedule), key);
      double best_as_usual = 1;
      for (const Timed& timed : times) {
        if (value_of(knobs.at(timed.schedule), key) == usual)
          best_as_usual = std::min(best_as_usual, timed.over_baseline);
      }
      const double loss = std::max(best_as_usual / winner->over_baseline, 1.0);
      worth.mean *= std::pow(loss, 1.0 / static_cast<double>(shapes.size()));
      worth.most = std::max(worth.most, loss);
      ++worth.wins[value_of(knobs.at(winner->schedule), key)];
    }
  }
  std::vector<KnobWorth> worths;
  worths.reserve(by_key.size());
  for (const auto& [key, worth] : by_key) worths.push_back(worth);
  std::ranges::sort(worths, {}, [](const KnobWorth& worth) { return std::pair(-worth.mean, worth.key); });
  return worths;
}

}  // namespace attune
