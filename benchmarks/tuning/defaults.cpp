// What tuning results say that the untuned choices should be.
//
//     bench-defaults TUNING.db
//
// For each Problem and template it prints the schedules that serve the most shapes between them, for the
// lists of templates/schedule/candidates.cpp. Then it fits the rates of runtime/launch_cost.cpp to the times
// of the kernels that are ranked today or that won.

#include <bit>
#include <cmath>
#include <cstdio>
#include <set>

#include "core/process/main_support.h"
#include "core/work_list.h"
#include "runtime/launch_cost.h"
#include "stored_times.h"
#include "tuner/fit/fit.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

constexpr int kListed = 6;
constexpr double kUntimed = 1.5;  // A search leaves out the schedules that it expects to be slow.

using Ratios = std::map<std::string, double>;  // Each schedule's best time on a Shape, over the best of all.

void print_ranking(std::span<const Ratios> shapes) {
  std::set<std::string> names;
  for (const Ratios& ratios : shapes) {
    for (const auto& [name, ratio] : ratios) names.insert(name);
  }
  std::vector<double> so_far(shapes.size(), kUntimed);
  const auto with = [&](const std::string& name) {
    std::vector<double> best = so_far;
    for (size_t shape = 0; shape < shapes.size(); ++shape) {
      if (shapes[shape].contains(name)) best[shape] = std::min(best[shape], shapes[shape].at(name));
    }
    return best;
  };
  const auto mean_with = [&](const std::string& name) {
    double log_sum = 0;
    for (double ratio : with(name)) log_sum += std::log(ratio);
    return std::exp(log_sum / static_cast<double>(shapes.size()));
  };
  for (int place = 0; place < kListed; ++place) {
    const std::string next = std::ranges::min(names, {}, mean_with);
    std::printf("  %.3f, and %.3f at worst, with %s\n", mean_with(next), std::ranges::max(with(next)),
                next.c_str());
    so_far = with(next);
  }
}

void print_rankings(const StoredTimes& stored) {
  std::map<std::pair<Problem, std::string>, std::vector<Ratios>> groups;
  for (const auto& [key, times_us] : stored.times_us) {
    const auto& [problem, shape] = key;
    Ratios& ratios =
        groups[{problem, installed_toolchain().templates_for(problem, shape).front()}].emplace_back();
    const auto ranking = stored.ranking(problem, shape);
    for (const auto& [cost, choice] : ranking) ratios.emplace(choice.first, cost / ranking.begin()->first);
  }
  for (const auto& [group, shapes] : groups) {
    std::printf("%s, %zu shapes for %s: over the best time, as a geometric mean,\n",
                to_string(group.first).c_str(), shapes.size(), group.second.c_str());
    print_ranking(shapes);
  }
}

struct Point {
  Kernel kernel;
  int splits;
  double time_us, weight;
};

// What matters is how the better candidates of a Shape compare.
std::map<Shape, std::vector<Point>> points_of(const StoredTimes& stored, Arch arch) {
  constexpr int kFalloff = 8;
  const Toolchain& toolchain = installed_toolchain();
  std::set<std::string> names;
  for (const auto& [key, times_us] : stored.times_us) {
    names.insert(stored.ranking(key.first, key.second).begin()->second.first);
    for (const std::string& kind : toolchain.templates(key.first)) {
      for (const std::string& name : toolchain.schedules(arch, key.first, kind)) names.insert(name);
    }
  }
  std::map<Shape, std::vector<Point>> points;
  for (const auto& [key, times_us] : stored.times_us) {
    const auto& [problem, shape] = key;
    if (shape.is_mixed() || !has_launch_cost(problem)) continue;
    const double best_us = stored.ranking(problem, shape).begin()->first;
    for (const auto& [choice, time_us] : times_us) {
      const auto& [name, splits] = choice;
      if (!names.contains(name) || is_listed(splits)) continue;
      points[shape].push_back({toolchain.describe({arch, problem, name}), splits, time_us,
                               std::pow(best_us / time_us, kFalloff)});
    }
  }
  return points;
}

void print_rates(const StoredTimes& stored) {
  constexpr double kWeightOfLevel = 0.3;
  using Values = std::array<double, sizeof(LaunchRates) / sizeof(double)>;
  const auto arch = parse_value<Arch>(stored.device.arch, "arch");
  const std::map<Shape, std::vector<Point>> points = points_of(stored, arch);
  const auto residuals = [&](const Numbers& numbers) {
    Values values;
    std::ranges::copy(numbers, values.begin());
    Numbers all;
    for (const auto& [shape, own] : points) {
      Numbers errors;
      double level = 0, weights = 0;
      for (const Point& point : own) {
        const double cost_us = launch_cost_us(point.kernel, shape, point.splits, stored.device.compute_units,
                                              std::bit_cast<LaunchRates>(values));
        level += point.weight * errors.emplace_back(std::log(cost_us / point.time_us));
        weights += point.weight;
      }
      for (size_t index = 0; index < own.size(); ++index)
        all.push_back((errors[index] - level / weights) * std::sqrt(own[index].weight / weights));
      all.push_back(kWeightOfLevel * level / weights);
    }
    return all;
  };
  const auto start = std::bit_cast<Values>(launch_rates(arch));
  std::printf("rates for %s, from %s times:", stored.device.arch.c_str(),
              to_string(stored.device.source).c_str());
  for (double value : fit({start.begin(), start.end()}, residuals, {.most_steps = 30}))
    std::printf(" %.3g,", value);
  std::printf("\n");
}

int benchmark(std::span<char*> words) {
  if (words.size() != 2) throw InputError("usage: bench-defaults TUNING.db");
  const StoredTimes stored(words[1]);
  print_rankings(stored);
  print_rates(stored);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-defaults", [&] { return attune::benchmark({words, words + count}); });
}
