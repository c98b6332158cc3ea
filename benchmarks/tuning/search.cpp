// How much speed the search and the selection give up against exhaustive tuning.
//
//     bench-search DEVICE TUNED.job UNSEEN.job
//
// TUNED.job is run exhaustively, and then from nothing with a quarter of that time as its budget. The quick
// run's winners select kernels for the shapes of UNSEEN.job, which is run exhaustively too. Every pair is
// then timed afresh, in turns, so that neither side keeps the luck that made it win.

#include "tuner/search/search.h"

#include <cmath>
#include <cstdio>

#include "core/file.h"
#include "core/process/main_support.h"
#include "runtime/selection.h"
#include "tuner/measure/bench.h"
#include "tuner/measure/stopwatch.h"
#include "tuner/measure/supervisor.h"
#include "tuner/search/history.h"

namespace attune {
namespace {

constexpr int kRounds = 15;

struct Tuning {
  Pack pack;
  double seconds = 0;
  int candidates = 0;
};

Tuning tune(Job job, const Devices& devices, const SearchOptions& options) {
  job.options = options;
  job.history.clear();
  Tuning tuning;
  History history(job, devices.kind);
  const Stopwatch clock;
  const JobSummary summary = run_job(job, devices, 0, [&](std::span<const Measurement> rows) {
    for (const Measurement& row : rows) {
      tuning.candidates += has_time(row.status);
      history.learn(row);
    }
  });
  tuning.seconds = clock.seconds();
  if (summary.abandoned > 0) throw Error("some shapes have no winner");
  tuning.pack = history.pack();
  return tuning;
}

// Prints a line for each task, and returns the geometric mean of `contender`'s time over `best`'s.
double compare(const Gpu& gpu, const Job& job, const Pack& contender, const Pack& best) {
  const DeviceInfo& device = gpu.info();
  double log_sum = 0;
  for (const Task& task : job.tasks) {
    const auto choose = [&](const Pack& pack) {
      return *select(pack, device.arch, device.compute_units, task.problem, task.shape);
    };
    const Selection ours = choose(contender), theirs = choose(best);
    const LoadedKernel our_kernel(gpu.device(), *ours.kernel), their_kernel(gpu.device(), *theirs.kernel);
    Bench bench(gpu, task.problem, task.shape, source_of(device));
    Trial our_trial, their_trial;
    for (int round = 0; round < (device.simulated ? 1 : kRounds); ++round) {
      our_trial.samples_us.push_back(bench.sample_us(our_kernel, ours.splits));
      their_trial.samples_us.push_back(bench.sample_us(their_kernel, theirs.splits));
    }
    const double ratio = our_trial.median_us() / their_trial.median_us();
    log_sum += std::log(ratio);
    std::printf("%-62s %8.2f / %8.2f us = %.3f  splits %d / %d, %s kernel\n", to_string(task.shape).c_str(),
                our_trial.median_us(), their_trial.median_us(), ratio, ours.splits, theirs.splits,
                *ours.kernel == *theirs.kernel ? "same" : "other");
  }
  return std::exp(log_sum / job.tasks.size());
}

int benchmark(std::span<char*> words) {
  if (words.size() != 4) throw InputError("usage: bench-search DEVICE TUNED.job UNSEEN.job");
  const std::string device = words[1];
  const Job tuned = parse_job(read_file(words[2])), unseen = parse_job(read_file(words[3]));
  const Devices devices = find_devices({&device, 1}, usable_cores());
  const Tuning exhaustive = tune(tuned, devices, {.exhaustive = true});
  const Tuning quick = tune(tuned, devices, {.budget_seconds = exhaustive.seconds / 4});
  const Tuning unseen_exhaustive = tune(unseen, devices, {.exhaustive = true});

  const Gpu gpu(device);
  std::printf("%s, %s times\n", gpu.info().model.c_str(), to_string(source_of(gpu.info())).c_str());
  const double search_ratio = compare(gpu, tuned, quick.pack, exhaustive.pack);
  std::printf(
      "search: %.1f s and %d candidates against %.1f s and %d (%.1f%% of the time); winners take %.4f of the "
      "exhaustive ones' time\n",
      quick.seconds, quick.candidates, exhaustive.seconds, exhaustive.candidates,
      100 * quick.seconds / exhaustive.seconds, search_ratio);
  const double selection_ratio = compare(gpu, unseen, quick.pack, unseen_exhaustive.pack);
  std::printf("selection: untuned shapes take %.4f of their tuned time\n", selection_ratio);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-search", [&] { return attune::benchmark({words, words + count}); });
}
