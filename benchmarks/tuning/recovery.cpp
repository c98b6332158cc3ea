// Does the search find the winners of a device that is unlike the model from which its ranking came?
//
//     bench-recovery WORKLOAD FOLDER
//     bench-recovery WORKLOAD EXHAUSTIVE.db
//
// With a folder, five simulators with seeded, altered constants stand for GPUs. Each is tuned exhaustively
// into a database there, and a rerun goes on from those. The search then starts from nothing but the built-in
// ranking, and is answered from those times: once as they are, and several times with noise on every sample.

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "../ratios.h"
#include "core/process/child.h"
#include "core/process/main_support.h"
#include "stored_times.h"
#include "tuner/job_outline.h"
#include "tuner/measure/timing_model.h"
#include "tuner/search/offline.h"
#include "tuner/tune.h"

namespace attune {
namespace {

constexpr int kSimulators = 5, kNoisyRuns = 5;
constexpr double kMostAltered = 1.5;  // Each constant is multiplied or divided by up to this.
constexpr double kNoise = 0.03;       // A standard deviation.
constexpr int kCompilers = 16;

struct Outcome {
  std::vector<double> ratios;                          // For each shape, the winner's time over the best.
  std::vector<double> schedules_timed, choices_timed;  // For each shape, as shares of its space.
  std::vector<double> compiled;                        // For each run, as a share of the workload's.
};

void search_once(const Job& job, const StoredTimes& stored, double noise, int seed, Outcome& outcome) {
  Run run = stored.device;
  run.source = noise == 0 ? Source::kEstimated : Source::kMeasured;
  Campaign campaign(job, run, kCompilers);
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  const auto time_us = [&](const Task& task, const Kernel& kernel, int splits) {
    // One that the exhaustive search did not time failed to compile.
    constexpr double kNever = 1e9;
    const auto& times_us = stored.times_us.at({task.problem, task.shape});
    const auto found = times_us.find({kernel.schedule, splits});
    return (found == times_us.end() ? kNever : found->second) * (1 + noise * normal(random));
  };
  const std::vector<Measurement> rows = run_offline(campaign, {run, time_us});
  const auto share = [](size_t part, size_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  outcome.compiled.push_back(
      share(std::ranges::count_if(campaign.job().kernels, has_code), job.kernels.size()));
  for (const Task& task : job.tasks) {
    const auto& times_us = stored.times_us.at({task.problem, task.shape});
    std::set<std::string> schedules;
    std::set<StoredTimes::Choice> choices;
    for (const Measurement& row : rows) {
      if (!has_time(row.status) || row.problem != to_string(task.problem) ||
          row.shape != to_string(task.shape))
        continue;
      schedules.insert(row.schedule);
      choices.emplace(row.schedule, row.splits);
      if (row.status != Status::kVerified) continue;
      outcome.ratios.push_back(times_us.at({row.schedule, row.splits}) *
                               handicap(task.problem, task.shape, row.splits) /
                               stored.ranking(task.problem, task.shape).begin()->first);
    }
    outcome.schedules_timed.push_back(share(schedules.size(), task.kernels.size()));
    outcome.choices_timed.push_back(share(choices.size(), times_us.size()));
  }
}

void print_recovery(const Workload& workload, const std::filesystem::path& database) {
  const StoredTimes stored(database);
  const Job job = JobOutline(installed_toolchain(), {.arch = parse_value<Arch>(stored.device.arch, "arch")},
                             workload.items())
                      .job();
  std::printf("%s, %s: %s times\n", stored.device.model.c_str(), stored.device.driver.c_str(),
              to_string(stored.device.source).c_str());
  for (double noise : {0.0, kNoise}) {
    Outcome outcome;
    for (int seed = 0; seed < (noise == 0 ? 1 : kNoisyRuns); ++seed)
      search_once(job, stored, noise, seed, outcome);
    std::printf(" with %.0f%% of noise\n", 100 * noise);
    print_ratios("  winners over the best", outcome.ratios);
    print_ratios("  share of a shape's schedules timed", outcome.schedules_timed);
    print_ratios("  share of a shape's candidates timed", outcome.choices_timed);
    print_ratios("  share of all schedules compiled", outcome.compiled);
  }
  std::fflush(stdout);
}

void alter_constants(const std::string& device, int seed) {
  in_child([&] {
    const std::unique_ptr<Device> simulator = open_device(device);
    const TimingModel model(*simulator);
    model.use_built_in();
    std::vector<double> values = model.values();
    std::mt19937 random(seed);
    for (double& value : values) value *= std::pow(kMostAltered, 2.0 * random() / std::mt19937::max() - 1);
    model.use(values);
    model.save_calibration();
    return std::string();
  });
}

int benchmark(std::span<char*> words) {
  if (words.size() != 3) throw InputError("usage: bench-recovery WORKLOAD FOLDER|EXHAUSTIVE.db");
  const Workload workload = read_workload(words[1], {});
  const std::filesystem::path folder = words[2];
  if (folder.extension() == ".db") {
    print_recovery(workload, folder);
    return 0;
  }
  for (int seed = 1; seed <= kSimulators; ++seed) {
    const std::filesystem::path own = folder / std::to_string(seed);
    std::filesystem::create_directories(own);
    setenv("ATTUNE_CALIBRATION_DIR", own.c_str(), /*replace=*/1);
    const std::string device = seed % 2 == 1 ? "sim:mi300x" : "sim:mi355x";
    alter_constants(device, seed);
    Database database = Database::writer(own / "exhaustive.db");
    tune(installed_toolchain(), workload, find_devices({&device, 1}, usable_cores()), database,
         {.search = {.exhaustive = true}, .jobs = usable_cores()});
    print_recovery(workload, own / "exhaustive.db");
  }
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-recovery", [&] { return attune::benchmark({words, words + count}); });
}
