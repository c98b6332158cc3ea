#include "tuner/packaging/packing.h"

#include <catch2/catch.hpp>

#include "core/launch_geometry.h"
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

constexpr Shape kStaleShape{2, 4, 2, 1, 700};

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

  // Adds a win by `schedule` with an earlier attune's code, on another shape than the current winner's.
  Measurement add_stale(const std::string& schedule, Source source = Source::kEstimated) {
    Measurement row = current;
    row.run = simulator();
    row.run.id = "2026-01-01";
    row.run.source = source;
    row.shape = to_string(kStaleShape);
    row.schedule = schedule;
    row.code_digest = "earlier code for " + schedule;
    row.splits = 3;
    database.insert({&row, 1});
    return row;
  }

  // Adds a check or a failure of the row's Schedule, with the code that `digest` names.
  void add_verdict(Measurement row, const std::string& digest, Status status, Source source) {
    row.run.source = source;
    row.code_digest = digest;
    row.status = status;
    database.insert({&row, 1});
  }

  Review review(const ReviewOptions& options = {.jobs = 2}) const { return {database, &toolchain, options}; }
  Packed packed() const { return make_pack(review(), &toolchain); }

  // Null if the pack has no winner for kStaleShape.
  static const Pack::Tuned* stale_shape_in(const Pack& pack) {
    const auto found = std::ranges::find(pack.tuned, kStaleShape, &Pack::Tuned::shape);
    return found == pack.tuned.end() ? nullptr : &*found;
  }

  static Devices devices() { return find_devices(std::vector<std::string>{"sim:mi300x"}, 1); }
  static Run simulator() { return devices().kind; }

  JobSummary refresh() {
    const Review before = review();
    return run_into(database, make_refresh_job(toolchain, before, before.stale(), Arch::kGfx942), devices(),
                    0);
  }

  const Toolchain& toolchain = installed_toolchain();
  std::string second_schedule = toolchain.schedules(Arch::kGfx942, kSmallProblem, "decode").at(1);
  Kernel kernel = small_kernel();
  Measurement current = sample_row(sample_run("2026-03-01"), kernel.schedule, 10, Status::kVerified);
  ScratchFolder folder;
  Database database = Database::writer(folder / "rows.db");
};

TEST_CASE_METHOD(Tuned, "a pack holds regenerated winners, and defaults for other shapes and page sizes") {
  const Pack pack = packed().pack;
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

TEST_CASE_METHOD(Tuned, "rows that cannot be packed are skipped, each with its reason") {
  add([](Measurement& row) { row.schedule += ",warp_drive=1"; });
  add([](Measurement& row) { row.run.arch = "gfx950"; });
  const Review one_chip = review({.arch = Arch::kGfx942, .jobs = 2});
  CHECK(one_chip.standings().winners.size() == 1);
  std::string reasons;
  for (const auto& [reason, count] : one_chip.standings().skipped) reasons += reason + "\n";
  CHECK_THAT(reasons, Contains("unknown key 'warp_drive'") && Contains("for another chip, gfx950"));
  CHECK(std::ranges::count(make_pack(one_chip, &toolchain).pack.kernels, Arch::kGfx950, &Kernel::arch) == 0);
}

TEST_CASE_METHOD(Tuned,
                 "a stale winner is carried over with its splits, and a refresh leaves the current one be") {
  require_current(review());
  add_stale(second_schedule);
  CHECK_THROWS_WITH(require_current(review()), Contains(to_string(kStaleShape)) && Contains("--refresh"));
  const Pack pack = packed().pack;
  REQUIRE(pack.tuned.size() == 2);
  for (const Pack::Tuned& tuned : pack.tuned) CHECK(tuned.carried_over == (tuned.shape == kStaleShape));
  CHECK(pack.kernels[stale_shape_in(pack)->kernel].schedule == second_schedule);
  CHECK(stale_shape_in(pack)->splits == 3);

  CHECK(refresh().tuned == 1);
  require_current(review());
  CHECK(std::ranges::count(database.decisive_rows(), current.shape, &Measurement::shape) == 1);
}

// A compiler that alters what the default decode Schedule gives, or what every Schedule does.
class Altering : public Toolchain {
 public:
  explicit Altering(std::function<void(Built&)> alter, bool all = false)
      : alter_(std::move(alter)), all_(all) {}

  std::string version() const override { return real_.version(); }
  std::optional<std::string> why_illegal(const Recipe& recipe) const override {
    return real_.why_illegal(recipe);
  }
  std::optional<std::string> why_unsafe(const Kernel& kernel) const override {
    return real_.why_unsafe(kernel);
  }
  std::vector<std::string> templates(const Problem& problem) const override {
    return real_.templates(problem);
  }
  std::vector<std::string> templates_for(const Problem& problem, const Shape& shape) const override {
    return real_.templates_for(problem, shape);
  }
  std::vector<std::string> schedules(Arch arch, const Problem& problem,
                                     const std::string& name) const override {
    return real_.schedules(arch, problem, name);
  }
  std::vector<std::string> space(Arch arch, const Problem& problem, const std::string& name) const override {
    return real_.space(arch, problem, name);
  }
  Kernel describe(const Recipe& recipe) const override { return real_.describe(recipe); }
  std::string emit(Arch, const Problem&, const std::string&, const std::string&,
                   const std::string&) const override {
    throw Error("the tuner emits nothing");
  }
  void build(std::span<const Recipe> recipes, int jobs,
             const std::function<bool(size_t, Built)>& done) const override {
    real_.build(recipes, jobs, [&](size_t index, Built built) {
      const Recipe& recipe = recipes[index];
      if (all_ || recipe.schedule == schedules(recipe.arch, recipe.problem, "decode").front()) alter_(built);
      return done(index, std::move(built));
    });
  }

 private:
  const Toolchain& real_ = installed_toolchain();
  std::function<void(Built&)> alter_;
  bool all_;
};

TEST_CASE_METHOD(Tuned,
                 "changing append's code leaves attention's rows current, and changing combine's does not") {
  const Role changed = GENERATE(from_range(kForwardRoles));
  INFO(to_string(changed));
  // No other code object holds this entry point, so a change to its source reaches no other.
  for (const auto& [role, entry] : kernel.entries)
    CHECK((entry.code.bytes().find(kernel.entries.at(changed).name) != std::string::npos) ==
          (role == changed));

  const Altering later(
      [&](Built& built) {
        if (built.kernel) built.kernel = with_changed_code(*built.kernel, changed);
      },
      /*all=*/true);
  const Review reviewed(database, &later, {.jobs = 2});
  const bool is_timed = changed == Role::kAttention || changed == Role::kCombine || changed == Role::kList;
  CHECK(reviewed.stale().size() == (is_timed ? 1 : 0));
  const Pack pack = make_pack(reviewed, &later).pack;
  CHECK(pack.tuned.at(0).carried_over == is_timed);
  CHECK(pack.kernels[pack.tuned.at(0).kernel] == with_changed_code(kernel, changed));
}

TEST_CASE_METHOD(Tuned,
                 "a current estimate does not displace a stale measurement, and no simulator refreshes it") {
  add_stale(second_schedule, Source::kMeasured);
  REQUIRE(refresh().tuned == 1);
  const Pack pack = packed().pack;
  CHECK(stale_shape_in(pack)->measured);
  CHECK(stale_shape_in(pack)->carried_over);
  Run device = simulator();
  CHECK_FALSE(can_refresh(device, review().stale().at(0)));
  device.source = Source::kMeasured;
  CHECK(can_refresh(device, review().stale().at(0)));
  device.compute_units = 80;
  CHECK_FALSE(can_refresh(device, review().stale().at(0)));
}

TEST_CASE_METHOD(Tuned,
                 "a winner whose schedule is illegal is lost, and a refresh times the default in its place") {
  add_stale("template=decode,waves=3");
  CHECK_THAT(review().stale().at(0).why_lost.value(), Contains("illegal schedule"));
  CHECK(stale_shape_in(packed().pack) == nullptr);
  CHECK_THROWS_AS(require_current(review()), InputError);
  CHECK(refresh().tuned == 1);
  require_current(review());
  const Pack pack = packed().pack;
  CHECK(pack.kernels[stale_shape_in(pack)->kernel] == kernel);
}

TEST_CASE_METHOD(Tuned, "a chip with no usable winner keeps its defaults") {
  const Status status = GENERATE(Status::kVerified, Status::kChecked);
  add([&](Measurement& row) {
    row.run.arch = "gfx950";
    row.schedule = "template=decode,waves=3";
    row.status = status;
  });
  const Pack pack = make_pack(review({.arch = Arch::kGfx950, .jobs = 2}), &toolchain).pack;
  CHECK(pack.defaults.size() == 8);
  CHECK(select(pack, Arch::kGfx950, 256, kSmallProblem, kSampleShape).value().match == Match::kDefault);
}

TEST_CASE_METHOD(Tuned,
                 "a schedule that failed with other code comes back only once today's code is checked") {
  const std::string prefill = toolchain.schedules(Arch::kGfx942, kSmallProblem, "prefill").front();
  const Measurement winner = add_stale(prefill);
  const auto copies = [&] {
    const Pack pack = packed().pack;
    return std::ranges::count_if(pack.kernels, [&](const Kernel& one) {
      return one.schedule == prefill && one.problem == kSmallProblem;
    });
  };
  REQUIRE(copies() == 1);
  const std::string today = code_digest(*review().kernel(winner));
  add_verdict(winner, "still earlier code", Status::kFault, Source::kMeasured);
  CHECK(copies() == 0);
  CHECK_THAT(packed().notes.at(0), Contains(prefill + " is not a default"));
  add_verdict(winner, today, Status::kChecked, Source::kEstimated);
  CHECK(copies() == 0);
  add_verdict(winner, today, Status::kChecked, Source::kMeasured);
  CHECK(copies() == 1);
  CHECK(stale_shape_in(packed().pack) != nullptr);
  add_verdict(winner, today, Status::kWrong, Source::kEstimated);
  CHECK(copies() == 0);
}

TEST_CASE_METHOD(Tuned, "a search with no budget still times the stale winner") {
  const Measurement stale = add_stale(second_schedule);
  Workload workload;
  workload.add({kSmallProblem, kStaleShape});
  REQUIRE(tune(toolchain, workload, devices(), database, {.search = {.budget_seconds = 0}}).tuned == 1);
  int times = 0;
  database.for_each([&](const Measurement& row) {
    times += has_time(row.status) && row.schedule == stale.schedule && row.splits == stale.splits;
  });
  CHECK(times == 2);
}

TEST_CASE_METHOD(Tuned, "stored splits that need too much workspace to time do not stop a refresh") {
  add([](Measurement& row) {
    row.run = simulator();
    row.shape = to_string(Shape{64, 64, 8, 1, 64});
    row.code_digest = "other";
    row.splits = kMaxSplits;
  });
  CHECK(refresh().tuned == 1);
  require_current(review());
}

TEST_CASE_METHOD(Tuned, "a stranger's code is packed only when the user trusts it") {
  const Kernel foreign = with_changed_code(kernel, Role::kAttention);
  add([&](Measurement& row) { row.code_digest = code_digest(foreign); });
  database.write([&](DatabaseWriter& writer) { writer.add(foreign); });
  CHECK(std::ranges::count(packed().pack.kernels, foreign) == 0);
  CHECK(make_pack(Review(database, nullptr, {.trust_code = true}), nullptr).pack.kernels ==
        std::vector{foreign});
}

TEST_CASE_METHOD(Tuned, "trusted code that lacks wait states, or is damaged, gives way to today's") {
  const Role role = GENERATE(Role::kAttention, Role::kAppend);
  const bool is_damaged = role == Role::kAppend;
  Kernel stored = with_changed_code(kernel, Role::kAttention);
  std::string code = stored.entries.at(role).code.bytes();
  if (is_damaged) code.resize(code.size() / 2);
  // Each s_nop becomes the shortest.
  for (size_t at = 0; !is_damaged && at + 4 <= code.size(); at += 4) {
    if (code.compare(at + 1, 3, "\x00\x80\xBF", 3) == 0) code[at] = 0;
  }
  stored.entries.at(role).code = Code(code);
  add([&](Measurement& row) {
    row.shape = to_string(kStaleShape);
    row.code_digest = code_digest(stored);
  });
  database.write([&](DatabaseWriter& writer) { writer.add(stored); });

  const Review trusting = review({.trust_code = true, .jobs = 2});
  REQUIRE(trusting.refusals().size() == 1);
  CHECK_THAT(*trusting.refusals().begin(), Contains(is_damaged ? "is damaged" : "missing wait states"));
  const Pack pack = make_pack(trusting, &toolchain).pack;
  CHECK(stale_shape_in(pack)->carried_over);
  CHECK(pack.kernels.at(stale_shape_in(pack)->kernel) == kernel);
  CHECK_THROWS_WITH(require_current(trusting), Contains(*trusting.refusals().begin()));
}

TEST_CASE_METHOD(Tuned, "a stale winner's schedule is tried straight after the default") {
  const std::string last = toolchain.schedules(Arch::kGfx942, kSmallProblem, "decode").back();
  add([&](Measurement& row) {
    row.schedule = last;
    row.code_digest = "other";
  });
  Workload workload;
  workload.add({kSmallProblem, Shape{}});
  const Job job =
      make_job(toolchain, workload, Arch::kGfx942, &database, {.search = {.budget_seconds = 0}, .jobs = 2});
  CHECK(job.kernels.at(job.tasks[0].kernels.at(1)).schedule == last);
}

struct Failing final : Altering {
  Failing() : Altering([](Built& built) { built = {.failure = "it spills"}; }) {}
};

void add_scratch(Built& built) {
  if (built.kernel) built.kernel = with_scratch(*built.kernel, 288);
}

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
  const Pack pack = make_pack(Review(database, &failing, {.jobs = 2}), &failing).pack;
  CHECK(pack.defaults.size() == 8);
  CHECK(std::ranges::count(pack.kernels, small_kernel()) == 0);
}

TEST_CASE_METHOD(Tuned, "a stale winner whose schedule no longer compiles is lost") {
  add_stale(kernel.schedule);
  const Failing failing;
  const Review review(database, &failing, {.jobs = 2});
  CHECK(review.stale().at(0).why_lost == "its schedule no longer compiles: it spills");
  CHECK(make_pack(review, &failing).pack.tuned.empty());
}

TEST_CASE_METHOD(Tuned, "a default over the scratch limit is neither tuned nor packed if another fits") {
  const Altering heavy(add_scratch);
  CHECK(default_kernel(heavy, Arch::kGfx942, kSmallProblem, "decode").schedule == second_schedule);
  const Pack pack = default_pack(heavy, Arch::kGfx942, {&kSmallProblem, 1}, 2);
  CHECK(std::ranges::count(pack.kernels, second_schedule, &Kernel::schedule) == 1);
  CHECK(std::ranges::count(pack.kernels, kernel.schedule, &Kernel::schedule) == 0);

  Workload workload;
  workload.add({kSmallProblem, Shape{}});
  CHECK(tune(heavy, workload, devices(), database, {.search = {.budget_seconds = 0}}).tuned == 1);
  CHECK(standings_for(database, workload, simulator()).winners.at(0).row.schedule == second_schedule);
}

TEST_CASE_METHOD(Tuned,
                 "a winner over the scratch limit gives way to a default, stale or current or trusted") {
  const Altering heavy(add_scratch);
  const Kernel stored = with_scratch(kernel, 288);
  Measurement winner = current;
  winner.shape = to_string(kStaleShape);
  winner.code_digest = code_digest(stored);
  database.write([&](DatabaseWriter& writer) {
    writer.add(winner);
    writer.add(stored);
  });
  const Review review(database, &heavy, {.trust_code = GENERATE(false, true), .jobs = 2});
  CHECK_THAT(review.stale().at(0).why_lost.value(), Contains("scratch limit"));
  CHECK(review.standings().skipped.at(*review.stale().at(0).why_lost) == 2);
  const auto [pack, notes] = make_pack(review, &heavy);
  CHECK(pack.tuned.empty());
  CHECK(notes.empty());
  const Job refresh = make_refresh_job(heavy, review, review.stale(), Arch::kGfx942);
  REQUIRE(refresh.tasks.at(0).kernels.size() == 1);
  CHECK(refresh.kernels.at(refresh.tasks[0].kernels[0]).schedule == second_schedule);
}

TEST_CASE_METHOD(Tuned,
                 "where nothing fits the scratch limit, the winner stays and packing names the remedy") {
  const Altering heavy(add_scratch, /*all=*/true);
  CHECK(default_kernel(heavy, Arch::kGfx942, kSmallProblem, "decode").schedule == kernel.schedule);
  const auto [pack, notes] = make_pack(Review(database, &heavy, {.jobs = 2}), &heavy);
  CHECK(pack.kernels.at(pack.tuned.at(0).kernel).schedule == kernel.schedule);
  CHECK(pack.defaults.size() == 8);
  CHECK_THAT(notes.at(0), Contains("288 bytes") && Contains("HSA_NO_SCRATCH_RECLAIM=1"));
  CHECK(default_pack(heavy, Arch::kGfx942, {&kSmallProblem, 1}, 2).defaults.size() == 4);
  Workload workload;
  workload.add({kSmallProblem, Shape{}});
  CHECK(make_job(heavy, workload, Arch::kGfx942, nullptr, {.search = {.budget_seconds = 0}, .jobs = 2})
            .tasks.at(0)
            .kernels.size() > 1);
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
    CHECK(prune(database, unwanted, &toolchain, 1).rows == 1);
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
