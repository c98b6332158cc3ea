#include "tuner/measure/supervisor.h"

#include <catch2/catch.hpp>

#include "tests/tuner/small_kernels.h"
#include "tuner/measure/bench.h"
#include "tuner/search/history.h"
#include "tuner/verify/check.h"

namespace attune {
namespace {

constexpr Shape kShape{2, 4, 1, 1, 1024};

struct Outcome {
  JobSummary summary;
  std::vector<Measurement> rows;

  std::vector<Measurement> with(Status status) const {
    std::vector<Measurement> found = rows;
    std::erase_if(found, [&](const Measurement& row) { return row.status != status; });
    return found;
  }
};

Outcome outcome_of(const Job& job, int processes = 1, double timeout_seconds = 0) {
  Outcome outcome;
  const Devices devices = find_devices(std::vector<std::string>{"sim:mi300x"}, processes);
  outcome.summary = run_job(job, devices, timeout_seconds, [&](auto rows, const Job&) {
    outcome.rows.insert(outcome.rows.end(), rows.begin(), rows.end());
  });
  return outcome;
}

Job job_for(std::vector<Kernel> kernels) {
  Job job{.kernels = std::move(kernels), .tasks = {{kSmallProblem, kShape}}};
  for (int index = 0; index < std::ssize(job.kernels); ++index) job.tasks[0].kernels.push_back(index);
  job.tasks[0].ranked = static_cast<int>(job.kernels.size());
  return job;
}

Kernel without_mask() {
  Problem problem = kSmallProblem;
  problem.causal = false;
  return impostor("ignores the mask", problem);
}

Kernel with_sinks() {
  Problem problem = kSmallProblem;
  problem.sinks = true;
  return impostor("reads sinks that are absent", problem);
}

TEST_CASE("wrong, faulting and unloadable kernels are recorded, and the sound one wins") {
  Kernel unloadable = with_changed_code(impostor("has no such entry", kSmallProblem), Role::kAttention);
  unloadable.entries.at(Role::kAttention).name = "missing";
  Job job = job_for({without_mask(), with_sinks(), unloadable, small_kernel()});
  REQUIRE(parse_job(serialize(job)) == job);
  const Outcome outcome = outcome_of(job);
  CHECK(outcome.with(Status::kWrong).at(0).schedule == job.kernels[0].schedule);
  CHECK(outcome.with(Status::kFault).at(0).schedule == job.kernels[1].schedule);
  CHECK(outcome.with(Status::kUncompiled).at(0).schedule == job.kernels[2].schedule);
  CHECK(outcome.summary.failed_kernels == 3);
  for (const Measurement& row : outcome.rows) {
    CHECK(row.run.source == Source::kEstimated);
    if (has_time(row.status)) CHECK(row.schedule == job.kernels[3].schedule);
  }
  CHECK(outcome.with(Status::kVerified).size() == 1);

  job.history = outcome.rows;
  const Outcome rerun = outcome_of(job);
  CHECK(rerun.rows.empty());
  CHECK(rerun.summary.already_tuned == 1);
}

TEST_CASE("an invariant candidate whose bits are not the default variant's is rejected") {
  Problem problem = kSmallProblem;
  problem.numerics = Numerics::kInvariant;
  // No edge case is long enough to notice its window.
  Problem windowed = problem;
  windowed.window_left = 9000;
  Kernel planted = small_kernel(windowed);
  planted.problem = problem;
  const Job job{
      .kernels = {planted, default_kernel(installed_toolchain(), Arch::kGfx942, problem, "prefill"),
                  small_kernel(problem)},
      .tasks = {
          {.problem = problem, .shape = kShape, .kernels = {0, 1}, .ranked = 2, .contract_default = 2}}};
  REQUIRE(parse_job(serialize(job)) == job);
  const Outcome outcome = outcome_of(job);
  REQUIRE(outcome.with(Status::kDiffers).size() == 1);
  CHECK_THAT(outcome.with(Status::kDiffers)[0].detail, Catch::Contains("not those of " + planted.contract));
  CHECK(outcome.with(Status::kVerified).at(0).schedule == job.kernels[1].schedule);
}

TEST_CASE("an invariant backward candidate must give the default variant's bits too") {
  Problem problem = kSmallBackward;
  problem.numerics = Numerics::kInvariant;
  // The candidate is accurate either way, so only a comparison with the default can reject it.
  Problem standard = problem;
  standard.causal = GENERATE(true, false);
  const Job job{
      .options = {.budget_seconds = 0},
      .kernels = {small_kernel(problem), small_kernel(standard)},
      .tasks = {{.problem = problem, .shape = {1, 4, 1, 200, 200}, .kernels = {0}, .contract_default = 1}}};
  const Outcome outcome = outcome_of(job);
  CHECK(outcome.with(standard == problem ? Status::kVerified : Status::kDiffers).size() == 1);
}

TEST_CASE("a kernel that times out twice is recorded as hung, and its task is given up") {
  // Well before the simulator gives up on it, which would count as a fault.
  const Outcome outcome = outcome_of(job_for({spinning_kernel()}), 1, /*timeout_seconds=*/0.2);
  REQUIRE(outcome.with(Status::kHang).size() == 1);
  CHECK(outcome.with(Status::kHang)[0].detail == "no answer within 0.2 s, twice");
  CHECK(outcome.summary.abandoned == 1);
}

TEST_CASE("a kernel that slips through the small cases fails at full size, and the search is held again") {
  const Kernel flawed = GENERATE(without_mask(), with_sinks());
  Job job = job_for({flawed, small_kernel()});
  job.options.budget_seconds = 0;
  job.tasks[0].shape = {1, 1, 1, 16, 32};
  const Run device = find_devices(std::vector<std::string>{"sim:mi300x"}, 1).kind;
  job.history = {row_for(device, job.kernels[0])};
  const Outcome outcome = outcome_of(job);
  CHECK(outcome.summary.failed_kernels == 1);
  REQUIRE(outcome.with(Status::kVerified).size() == 1);
  CHECK(outcome.with(Status::kVerified)[0].schedule == job.kernels[1].schedule);
}

TEST_CASE("the devices of a node share the tasks, and check each kernel once") {
  Job job = job_for({small_kernel()});
  job.options.budget_seconds = 0;
  job.tasks.resize(4, job.tasks[0]);
  for (int index = 0; index < 4; ++index) job.tasks[index].shape.batch = index + 1;
  const Outcome outcome = outcome_of(job, 2);
  std::set<std::string> runs;
  for (const Measurement& row : outcome.with(Status::kVerified)) runs.insert(row.run.id);
  CHECK(outcome.summary.tuned == 4);
  CHECK(runs.size() == 2);
  CHECK(outcome.with(Status::kChecked).size() == 1);
}

TEST_CASE("a stale winner, a neighbour's and another chip's seed the search, and do not end it") {
  const Job job = job_for({small_kernel()});
  const Run device{"id", "gfx942", 304, "model"};
  History history(job, device);
  Measurement row = row_for(device, job.kernels[0]);
  history.learn(row);
  row.status = Status::kVerified;
  row.shape = to_string(kShape);
  row.splits = 7;
  Measurement current = row;
  SECTION("stale") { row.code_digest = "older"; }
  SECTION("another chip") { row.run.compute_units = 80; }
  SECTION("another timing model") { row.run.driver = "older"; }
  SECTION("a neighbour") { row.shape = to_string(Shape{2, 4, 1, 1, 1000}); }
  history.learn(row);
  CHECK_FALSE(history.incumbent(job.tasks[0]));
  CHECK(history.search_space(job.tasks[0]).hints.size() == 1);
  history.learn(current);
  CHECK(history.search_space(job.tasks[0]).incumbent == Candidate{0, 7});
}

TEST_CASE("a real GPU's way of timing gives the time of one launch, with its combine") {
  const Kernel kernel = small_kernel();
  const Gpu gpu("sim:mi300x");
  const LoadedKernel loaded(gpu.device(), kernel);
  const Shape shape{64, 8, 8, 1, 2048};
  const double once_us = Bench(gpu, kSmallProblem, shape, Source::kEstimated).sample_us(loaded, 2);
  CHECK(Bench(gpu, kSmallProblem, shape, Source::kMeasured).sample_us(loaded, 2) ==
        Approx(once_us).epsilon(0.02));
}

TEST_CASE("a real GPU's way of timing gives the time of a backward call, dense or packed") {
  const Gpu gpu("sim:mi300x");
  const LoadedKernel loaded(gpu.device(), small_kernel(kSmallBackward));
  Shape shape{512, 64, 32, 64, 64};
  if (GENERATE(false, true)) shape = with_lengths(shape, parse_lengths("64x64*500+10x30*12"));
  const double once_us = Bench(gpu, kSmallBackward, shape, Source::kEstimated).sample_us(loaded, 2);
  CHECK(once_us > least_cost(kSmallBackward, shape).flops / 1307e6);  // The chip's nominal peak.
  CHECK(Bench(gpu, kSmallBackward, shape, Source::kMeasured).sample_us(loaded, 2) ==
        Approx(once_us).epsilon(0.02));
}

TEST_CASE("a backward kernel whose gradients are wrong is recorded, and the sound one wins") {
  Problem unmasked = kSmallBackward;
  unmasked.causal = false;
  Kernel wrong = small_kernel(unmasked);
  wrong.problem = kSmallBackward;
  const Job job{.options = {.budget_seconds = 0},
                .kernels = {wrong, small_kernel(kSmallBackward)},
                .tasks = {{kSmallBackward, {1, 4, 1, 200, 200}, 1, {0, 1}}}};
  REQUIRE(parse_job(serialize(job)) == job);
  const Outcome outcome = outcome_of(job);
  CHECK(outcome.with(Status::kWrong).at(0).code_digest == code_digest(wrong));
  CHECK(outcome.with(Status::kVerified).at(0).code_digest == code_digest(job.kernels[1]));
}

TEST_CASE("a check notices a byte that is written between the rows") {
  Kernel kernel = small_kernel({.head_dim = 128, .head_dim_v = 128});
  kernel.problem.head_dim_v = 120;
  const Case spec{.lengths = {{1, 0}}, .placement = {.strides = Strides::kPadded, .slack_tokens = 1}};
  CHECK_THAT(check(Gpu("sim:mi300x"), kernel, spec).failure,
             Catch::Contains("byte 240 of O belongs to no row"));
}

}  // namespace
}  // namespace attune
