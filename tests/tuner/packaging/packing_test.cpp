#include "tuner/packaging/packing.h"

#include <catch2/catch.hpp>

#include "runtime/selection.h"
#include "tests/db/sample_rows.h"
#include "tests/scratch_folder.h"
#include "tests/tuner/small_kernels.h"
#include "tuner/packaging/upkeep.h"
#include "tuner/report/report.h"
#include "tuner/tune.h"

namespace attune {
namespace {

using Catch::Contains;

// A database with one current winner.
struct Tuned {
  Tuned() {
    current.problem = to_string(kSmallProblem);
    current.code_digest = code_digest(kernel);
    database.insert({&current, 1});
  }

  // Adds a winner for another shape, after `change` has altered it.
  void add(const std::function<void(Measurement&)>& change) {
    Measurement row = current;
    row.shape = to_string(Shape{.batch = static_cast<int>(database.size())});
    change(row);
    database.insert({&row, 1});
  }

  const Toolchain& toolchain = installed_toolchain();
  Kernel kernel = small_kernel();
  Measurement current = sample_row(sample_run("2026-03-01"), kernel.schedule, 10, Status::kVerified);
  ScratchFolder folder;
  Database database = Database::writer(folder / "rows.db");
};

TEST_CASE_METHOD(Tuned, "a pack holds regenerated winners, and defaults for other shapes and page sizes") {
  const Pack pack = make_pack(database, &toolchain, {.jobs = 2}).pack;
  const auto choose = [&](const Problem& problem, const Shape& shape) {
    return select(pack, Arch::kGfx942, 304, problem, shape).value();
  };
  CHECK(*choose(kSmallProblem, kSampleShape).kernel == kernel);
  CHECK(choose(kSmallProblem, kSampleShape).tuned->measured);
  CHECK_THAT(choose(kSmallProblem, {1, 8, 2, 999, 999}).kernel->schedule, Contains("prefill"));
  Problem other_pages = kSmallProblem;
  other_pages.page_size = 7808;
  CHECK(choose(other_pages, kSampleShape).kernel->problem.page_size == kAnyPageSize);
}

TEST_CASE_METHOD(Tuned, "rows that do not describe today's code are skipped, each with its reason") {
  add([](Measurement& row) { row.code_digest = "other"; });
  add([](Measurement& row) { row.schedule += ",warp_drive=1"; });
  add([](Measurement& row) { row.run.arch = "gfx950"; });
  const Standings standings = make_pack(database, &toolchain, {.arch = Arch::kGfx942, .jobs = 2}).standings;
  CHECK(standings.winners.size() == 1);
  std::string reasons;
  for (const auto& [reason, count] : standings.skipped) reasons += reason + "\n";
  CHECK_THAT(reasons, Contains("stale: from another compiler, a test compiler") &&
                          Contains("unknown key 'warp_drive'") && Contains("for another chip, gfx950"));
}

TEST_CASE_METHOD(Tuned, "a stranger's code is packed only when the user trusts it") {
  Kernel foreign = kernel;
  foreign.code += "a stranger's addition";
  add([&](Measurement& row) { row.code_digest = code_digest(foreign); });
  database.write([&](DatabaseWriter& writer) { writer.add(foreign); });
  CHECK(std::ranges::count(make_pack(database, &toolchain, {.jobs = 2}).pack.kernels, foreign) == 0);
  CHECK(make_pack(database, nullptr, {.trust_code = true}).pack.kernels == std::vector{foreign});
}

TEST_CASE_METHOD(Tuned, "a stale winner's schedule is tried straight after the default") {
  const std::string last = toolchain.schedules(Arch::kGfx942, kSmallProblem, "decode").back();
  add([&](Measurement& row) {
    row.schedule = last;
    row.code_digest = "other";
  });
  Workload workload;
  workload.add({kSmallProblem, Shape{}});
  const Job job = make_job(toolchain, workload, Arch::kGfx942, &database, {.jobs = 2});
  CHECK(job.tasks.at(0).essential == 2);
  CHECK(job.kernels.at(job.tasks[0].kernels.at(1)).schedule == last);
}

// A compiler that fails on the default decode Schedule.
class Failing final : public Toolchain {
 public:
  std::string version() const override { return real_.version(); }
  std::optional<std::string> why_illegal(const Recipe& recipe) const override {
    return real_.why_illegal(recipe);
  }
  std::vector<std::string> templates() const override { return real_.templates(); }
  std::vector<std::string> templates_for(const Shape& shape) const override {
    return real_.templates_for(shape);
  }
  std::vector<std::string> schedules(Arch arch, const Problem& problem,
                                     const std::string& name) const override {
    return real_.schedules(arch, problem, name);
  }
  std::string emit(Arch, const Problem&, const std::string&, const std::string&,
                   const std::string&) const override {
    throw Error("the tuner emits nothing");
  }
  void build(std::span<const Recipe> recipes, int jobs,
             const std::function<bool(size_t, Built)>& done) const override {
    real_.build(recipes, jobs, [&](size_t index, Built built) {
      const Recipe& recipe = recipes[index];
      if (recipe.schedule == schedules(recipe.arch, recipe.problem, "decode").front())
        built = {.failure = "it spills"};
      return done(index, std::move(built));
    });
  }

 private:
  const Toolchain& real_ = installed_toolchain();
};

TEST_CASE(
    "a default that does not compile is recorded once, and the next schedule serves, even with no budget") {
  const ScratchFolder folder;
  Database database = Database::writer(folder / "rows.db");
  Workload workload;
  workload.add({kSmallProblem, Shape{}});
  const Devices devices = find_devices(std::vector<std::string>{"sim:mi300x"}, 1);
  const TuneOptions options{.search = {.budget_seconds = 0}};
  CHECK(tune(Failing(), workload, devices, database, options).tuned == 1);
  CHECK(tune(Failing(), workload, devices, database, options).already_tuned == 1);
  CHECK(std::ranges::count(database.decisive_rows(), Status::kUncompiled, &Measurement::status) == 1);
  const Failing failing;
  const Pack pack = make_pack(database, &failing, {.jobs = 2}).pack;
  CHECK(pack.defaults.size() == 4);
  CHECK(std::ranges::count(pack.kernels, small_kernel()) == 0);
}

TEST_CASE_METHOD(Tuned, "each kind of pruning removes its own rows and no others") {
  add([](Measurement& row) { row.status = Status::kTimed; });
  add([](Measurement& row) { row.run.source = Source::kEstimated; });
  add([](Measurement& row) { row.status = Status::kHang; });
  add([](Measurement& row) { row.code_digest = "other"; });
  add([](Measurement& row) { row.run.id = "2026-02-28T23:59"; });
  for (const Unwanted& unwanted : std::vector<Unwanted>{{.losers = true},
                                                        {.estimates = true},
                                                        {.failures = true},
                                                        {.stale = true},
                                                        {.before = "2026-03-01"}}) {
    CHECK(prune(database, unwanted, &toolchain, 1) == 1);
  }
  CHECK(database.decisive_rows() == std::vector{current});
  CHECK_THROWS_AS(prune(database, {.before = "last week"}, nullptr, 1), InputError);
}

TEST_CASE_METHOD(Tuned, "the report labels estimates, and keeps a database's text as text") {
  const std::string markup = "<script>\"'&";
  add([&](Measurement& row) {
    row.run = {markup, "gfx942", 80, markup, markup, markup, Source::kEstimated};
    row.schedule = markup;
  });
  add([&](Measurement& row) {
    row.status = Status::kWrong;
    row.run.arch = row.problem = row.shape = row.code_digest = row.detail = markup;
  });
  const std::string page = render_report(database, markup);
  CHECK_THAT(page, !Contains("<script") && !Contains("http:") && Contains("&#60;script&#62;&#34;&#39;&#38;"));
  CHECK_THAT(page, Contains(R"(<circle class="estimated")") && Contains(R"(<circle class="measured")") &&
                       Contains(">wrong<"));
}

}  // namespace
}  // namespace attune
