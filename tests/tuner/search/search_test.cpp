#include <catch2/catch.hpp>

#include <cmath>
#include <random>

#include "tests/core/sample_pack.h"
#include "tuner/search/cover.h"
#include "tuner/search/knobs.h"
#include "tuner/search/ladders.h"
#include "tuner/search/offline.h"

namespace attune {
namespace {

using Choice = std::pair<std::string, int>;
using TimeOf = std::function<double(const Task&, const Kernel&, int splits)>;

std::string name_of(int a, int b, int c, int d) {
  return "a=" + std::to_string(a) + ",b=" + std::to_string(b) + ",c=" + std::to_string(c) +
         ",d=" + std::to_string(d);
}

// A made-up device with 256 kernels, whose budget is counted in samples.
struct Landscape {
  Landscape() {
    for (int index = 0; index < 256; ++index) {
      Kernel kernel = sample_kernel(name_of(index % 4, index / 4 % 4, index / 16 % 4, index / 64), 16);
      for (auto& [role, entry] : kernel.entries) entry.code = Code();
      job.tasks[0].kernels.push_back(index);
      job.kernels.push_back(kernel);
    }
    job.kernels[0] = with_made_up_code(job.kernels[0]);
  }

  // Each knob has a best value, and the first two are worth more together. The ranking knows none of that.
  static double of_kernel(const Kernel& kernel) {
    const Knobs knobs = knobs_of(kernel.schedule);
    const auto lacks = [&](const char* key, const char* value) { return knobs.at(key) != value ? 1 : 0; };
    return 10 * (1 + 0.05 * lacks("a", "3") + 0.03 * lacks("b", "1") + 0.03 * lacks("c", "2") +
                 0.02 * lacks("d", "3") + 0.03 * std::max(lacks("a", "3"), lacks("b", "1")));
  }
  static double bowl(const Task& /*task*/, const Kernel& kernel, int splits) {
    return is_listed(splits) ? 30 : of_kernel(kernel) * (1 + 0.1 * std::abs(std::log2(splits / 76.0)));
  }

  // Each call is a further run, which goes on from the rows of those before.
  std::vector<Measurement> tune(const TimeOf& time_us, double budget = 1e6) {
    job.options.budget_seconds = budget;
    run.id += "+";
    asked.clear();
    Campaign campaign(job, run, compilers);
    const auto count = [&](const Task& task, const Kernel& kernel, int splits) {
      asked.emplace_back(kernel.schedule, splits);
      return time_us(task, kernel, splits);
    };
    const std::vector<Measurement> rows =
        run_offline(campaign, {run, count, [&] { return 1.0 * asked.size(); }});
    compiled = std::ranges::count_if(campaign.job().kernels, has_code);
    summary = campaign.summary();
    winners.clear();
    for (const Measurement& row : rows) {
      job.history.push_back(row);
      if (row.status != Status::kVerified) continue;
      winners.emplace_back(row.schedule, row.splits);
      Kernel& kernel = *std::ranges::find(job.kernels, row.schedule, &Kernel::schedule);
      kernel = with_made_up_code(kernel);
    }
    return rows;
  }

  Choice winner(const TimeOf& time_us, double budget = 1e6) {
    tune(time_us, budget);
    REQUIRE(winners.size() == 1);
    return winners[0];
  }

  double over_best(const Choice& choice) const {
    return bowl({}, sample_kernel(choice.first, 16), choice.second) /
           bowl({}, sample_kernel(kBest.first, 16), 76);
  }

  std::set<std::string> kernels_asked() const {
    std::set<std::string> names;
    for (const auto& [name, splits] : asked) names.insert(name);
    return names;
  }

  static inline const Choice kBest{name_of(3, 1, 2, 3), 76};
  Job job{.tasks = {{kSampleProblem, kSampleShape}}};
  Run run{"run", "gfx942", 304, "model", "driver", "compiler", Source::kEstimated};
  int compilers = 4;
  std::vector<Choice> asked, winners;
  int64_t compiled = 0;
  JobSummary summary;
};

TEST_CASE_METHOD(Landscape,
                 "the search finds what its ranking does not know, and compiles only what it times") {
  CHECK(winner(bowl) == kBest);
  CHECK(summary.cut_short.empty());
  CHECK(kernels_asked().size() <= job.kernels.size() / 5);
  CHECK(compiled == std::ssize(kernels_asked()));
  CHECK(std::set(asked.begin(), asked.end()).size() == asked.size());
}

TEST_CASE_METHOD(Landscape, "an exhaustive search times every candidate that a finished one left") {
  tune(bowl);
  const size_t at_first = asked.size();
  job.options.exhaustive = true;
  tune(bowl, 0);
  const Kernel& any = job.kernels[0];
  const size_t rungs =
      split_ladder(any, kSampleShape, 304).size() + list_ladder(any, kSampleShape, 304).size();
  CHECK(at_first + asked.size() == rungs * job.kernels.size());
  CHECK(tune(bowl).empty());
}

TEST_CASE_METHOD(Landscape, "through noise and a drifting clock the winner is within 2% of the best") {
  run.source = Source::kMeasured;
  const Job fresh = job;
  double log_sum = 0;
  for (int seed = 0; seed < 10; ++seed) {
    job = fresh;
    std::mt19937 random(seed);
    std::normal_distribution<double> noise(1, 0.03);
    log_sum += std::log(over_best(winner([&](const Task& task, const Kernel& kernel, int splits) {
      return bowl(task, kernel, splits) * noise(random) * (1 + 0.2 * std::sin(asked.size() / 60.0));
    })));
  }
  CHECK(std::exp(log_sum / 10) < 1.02);
}

TEST_CASE_METHOD(Landscape, "lucky first samples do not win, and noise alone does not unseat the default") {
  run.source = Source::kMeasured;
  int lucky = 3;
  std::mt19937 random(GENERATE(1, 2, 3));
  std::normal_distribution<double> noise(1, 0.03);
  job.tasks[0].ranked = 2;
  const Choice choice = winner([&](const Task&, const Kernel& kernel, int) {
    return kernel == with_made_up_code(job.kernels[1]) && lucky-- > 0 ? 5 : 10 * noise(random);
  });
  CHECK(lucky < 0);
  CHECK(choice.first == job.kernels[0].schedule);
}

TEST_CASE_METHOD(Landscape,
                 "a search that its budget cut short says so, and goes on without repeating a time") {
  run.source = GENERATE(Source::kEstimated, Source::kMeasured);
  const std::vector<Measurement> first = tune(bowl, 25);
  CHECK(summary.cut_short == std::vector{0});
  CHECK(timing_note(first.back()).search == Search::kCutShort);
  CHECK(over_best(winners.at(0)) > 1.02);
  CHECK(tune(bowl, 0).empty());
  CHECK(std::pair(summary.already_tuned, summary.cut_short.size()) == std::pair(1, size_t{1}));

  const std::vector<Measurement> second = tune(bowl, 3000);
  CHECK(winners == std::vector{kBest});
  CHECK(timing_note(second.back()).search == Search::kFinished);
  CHECK(timing_note(second.back()).seconds > timing_note(first.back()).seconds);
  // The race at the end is of the baseline, the earlier winner and the new one.
  for (const Measurement& row : std::span(second).first(second.size() - 3)) {
    CHECK(std::ranges::none_of(first, [&](const Measurement& earlier) {
      return has_time(row.status) && earlier.schedule == row.schedule && earlier.splits == row.splits;
    }));
  }
  CHECK(tune(bowl).empty());
  CHECK(summary.cut_short.empty());
}

TEST_CASE_METHOD(Landscape, "the times of an interrupted run give a winner, even with no budget") {
  tune(bowl, 10);
  tune(bowl);
  job.history.resize(job.history.size() - 3);
  CHECK(winner(bowl, 0) == kBest);
  CHECK(asked.size() <= 1);
}

TEST_CASE_METHOD(Landscape, "stored times count only for the same device and the same default's code") {
  tune(bowl, 25);
  const Choice timed = asked.at(2);
  SECTION("another timing model") { run.driver = "other"; }
  SECTION("another chip") { run.model = "other"; }
  SECTION("other code") { job.kernels[0].entries.at(Role::kAttention).code = Code("newer"); }
  SECTION("when asked to retune") { job.options.retune = true; }
  tune(bowl);
  CHECK(std::ranges::count(asked, timed) == 1);
}

TEST_CASE_METHOD(Landscape, "with no budget only the baseline and the earlier winner are timed") {
  CHECK(winner(bowl, 0).first == job.kernels[0].schedule);
  CHECK(asked.size() == 1);
  tune(bowl);
  job.options.retune = true;
  CHECK(winner(bowl, 0) == kBest);
  CHECK(asked.size() == 2);
}

TEST_CASE_METHOD(Landscape, "the earlier winner stays on a tie, and gives way to a gain") {
  tune(bowl);
  job.options.retune = true;
  const double gain = GENERATE(0.995, 0.9);
  const Choice choice = winner([&](const Task& task, const Kernel& kernel, int splits) {
    return kernel.schedule == name_of(0, 0, 0, 0) && splits == 76 ? 10 * gain : bowl(task, kernel, splits);
  });
  CHECK((choice == kBest) == (gain > 0.99));
}

TEST_CASE_METHOD(
    Landscape,
    "a neighbour's winner is tried first, and shapes that are tuned together share their lessons") {
  tune(bowl);
  const size_t alone = kernels_asked().size();
  job.tasks[0].shape.seqlen_kv *= 2;
  CHECK(winner(bowl, 8).first == kBest.first);

  job.history.clear();
  for (int keys : {9000, 10000, 11000}) job.tasks.emplace_back(job.tasks[0]).shape.seqlen_kv = keys;
  tune(bowl);
  CHECK(winners == std::vector(4, kBest));
  CHECK(kernels_asked().size() < 2 * alone);
}

TEST_CASE_METHOD(Landscape,
                 "a worker searches the kernels that its job has code for, and does not call that finished") {
  compilers = 0;
  for (int kernel = 0; kernel < 8; ++kernel) job.kernels[kernel] = with_made_up_code(job.kernels[kernel]);
  CHECK(winner(bowl).first == name_of(3, 1, 0, 0));
  CHECK(summary.cut_short.size() == 1);
  for (Kernel& kernel : job.kernels) kernel = with_made_up_code(kernel);
  CHECK(winner(bowl) == kBest);
  CHECK(summary.cut_short.empty());
}

TEST_CASE("winners are chosen as a set, so that few kernels serve") {
  using Options = std::vector<Candidate>;
  const std::vector<Options> options = {{{1}, {4}}, {{2}, {4, 8}}, {{3}, {4}, {0}}, {{5}}, {{6}, {0}}};
  CHECK(choose_as_set(options, {0}) == Options{{4}, {4, 8}, {4}, {5}, {0}});
}

TEST_CASE_METHOD(Landscape, "a kernel that nearly wins every shape is taken for all of them") {
  job.tasks[0].ranked = 5;
  for (int batch : {9, 10}) job.tasks.emplace_back(job.tasks[0]).shape.batch = batch;
  tune([&](const Task& task, const Kernel& kernel, int) {
    if (kernel.schedule == job.kernels[task.shape.batch - 7].schedule) return 10.0;
    return kernel.schedule == job.kernels[4].schedule ? 10.05 : 12;
  });
  REQUIRE(winners.size() == 3);
  for (const auto& [name, splits] : winners) CHECK(name == job.kernels[4].schedule);
}

TEST_CASE_METHOD(Landscape, "a kernel that wins only when split is found, though the leader is not split") {
  job.kernels[17].workgroups_per_unit = 2;
  CHECK(winner([&](const Task&, const Kernel& kernel, int splits) {
          if (is_listed(splits)) return 30.0;
          return kernel.workgroups_per_unit == 2 ? 5 + 20.0 / splits : 10.0 + splits;
        }).first == job.kernels[17].schedule);
}

TEST_CASE_METHOD(Landscape,
                 "a tile that would be mostly empty is never timed, nor a twin on the other ladder") {
  job.kernels[5].rows_per_workgroup = 128;
  job.kernels[6].schedule += ",list_cuts=2";
  job.kernels[7].heads_together = 8;
  job.options.exhaustive = true;
  tune(bowl);
  CHECK_FALSE(kernels_asked().contains(job.kernels[5].schedule));
  for (int kernel : {6, 7}) {
    CHECK(kernels_asked().contains(job.kernels[kernel].schedule));
    for (const auto& [name, splits] : asked) {
      if (name == job.kernels[kernel].schedule) CHECK(is_listed(splits) == (kernel == 6));
    }
  }
}

TEST_CASE("no split is tried that would have no keys, segment or group of its own") {
  Kernel kernel = sample_kernel("any", 16);
  const auto most_splits = [&](const Shape& shape) { return split_ladder(kernel, shape, 304).back(); };
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 4096 / kernel.keys_per_block);
  kernel.problem.numerics = Numerics::kInvariant;
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 8);
  CHECK(most_splits({1, 8, 1, 1, 7168}) == 14);
  CHECK(most_splits({1, 1, 1, 4096, 32768}) == 4);
  kernel.problem = {.causal = true, .window_left = 2 * kernel.keys_per_block - 1};
  CHECK(most_splits({1, 8, 1, 1, 4096}) == 2);
}

TEST_CASE_METHOD(Landscape, "on a mix, a grid must clearly beat a list, and the more so if it is unsplit") {
  job.tasks[0] = {kSampleProblem, with_lengths(kSampleShape, {{1, 8192}, {1, 300}}), 1, {0}};
  job.options.exhaustive = true;
  const auto winning_splits = [&](int fast_splits, double grid_us) {
    job.history.clear();
    return winner([=](const Task&, const Kernel&, int splits) {
             return is_listed(splits) ? 10 : splits == fast_splits ? grid_us : 11;
           })
        .second;
  };
  CHECK(is_listed(winning_splits(4, 9.9)));
  CHECK(winning_splits(4, 9) == 4);
  CHECK(is_listed(winning_splits(1, 9)));
  CHECK(winning_splits(1, 8) == 1);
}

TEST_CASE_METHOD(Landscape, "the search finds a work list's best pieces, on an even shape or a ragged one") {
  if (GENERATE(false, true))
    job.tasks[0].shape = with_lengths(kSampleShape, {{1, 8192}, {1, 300}, {600, 600}});
  CHECK(winner([](const Task&, const Kernel& kernel, int splits) {
          return of_kernel(kernel) *
                 (is_listed(splits) ? 1 + 0.05 * std::abs(std::log2(splits / -1024.0)) : 1.2);
        }) == Choice(kBest.first, listed(1024)));
}

TEST_CASE_METHOD(Landscape,
                 "the backward pass is split only by divisors of a group, and never if invariant") {
  Task& task = job.tasks[0];
  task.problem = {.pass = Pass::kBackward};
  task.shape = {1, 24, 2, 1024, 1024};
  if (GENERATE(false, true)) task.shape = with_lengths(task.shape, {{900, 900}, {100, 100}});
  for (Kernel& kernel : job.kernels) {
    kernel.problem = task.problem;
    kernel.keys_per_workgroup = 128;
    kernel.entries.clear();
    for (Role role : roles_of(kernel.problem, /*spills_scores=*/false)) kernel.entries[role].threads = 256;
  }
  Kernel kernel = job.kernels[0];
  CHECK(split_ladder(kernel, task.shape, 304) == std::vector{1, 2, 3, 4, 6, 12});
  CHECK(winner([](const Task&, const Kernel& one, int splits) { return of_kernel(one) + 0.2 * splits; }) ==
        Choice(kBest.first, 1));
  CHECK(std::ranges::all_of(asked, [](const Choice& one) { return one.second > 0 && 12 % one.second == 0; }));
  CHECK(split_ladder(kernel, {64, 24, 2, 8192, 8192}, 304) == std::vector{1});
  kernel.problem.numerics = Numerics::kInvariant;
  CHECK(split_ladder(kernel, task.shape, 304) == std::vector{1});
}

}  // namespace
}  // namespace attune
