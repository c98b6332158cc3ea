// The times that `attune tune` stored for one kind of device, with one version of the kernels.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "core/timing_note.h"
#include "db/database.h"
#include "tuner/search/search.h"

namespace attune {

struct StoredTimes {
  using Choice = std::pair<std::string, int>;  // A Schedule and its splits.

  explicit StoredTimes(const std::filesystem::path& path) {
    std::map<std::pair<Problem, Shape>, Trial> baselines;
    Database::reader(path).for_each([&](const Measurement& row) {
      const double over_baseline = timing_note(row).over_baseline;
      if (over_baseline == 0) return;
      device = row.run;
      const std::pair key(parse_problem(row.problem), parse_shape(row.shape));
      times_us[key][{row.schedule, row.splits}] = over_baseline;
      baselines[key].samples_us.push_back(row.median_us / over_baseline);
    });
    // A row's own time has the clock of its moment.
    for (auto& [key, own] : times_us) {
      const double baseline_us = baselines.at(key).median_us();
      for (auto& [choice, time] : own) time *= baseline_us;
    }
  }

  // By their times, as the search counts those.
  std::multimap<double, Choice> ranking(const Problem& problem, const Shape& shape) const {
    std::multimap<double, Choice> sorted;
    for (const auto& [choice, time_us] : times_us.at({problem, shape}))
      sorted.emplace(time_us * handicap(problem, shape, choice.second), choice);
    return sorted;
  }

  Run device;
  std::map<std::pair<Problem, Shape>, std::map<Choice, double>> times_us;
};

}  // namespace attune
