// A user's first day after an upgrade, with the files that release 0.1.0 really wrote. README.md says how
// they were made. Every row in them is stale.
#include <set>
#include <tuple>

#include "core/pack.h"
#include "db/database.h"
#include "db/winners.h"
#include "tests/cli/shell.h"

namespace attune {
namespace {

using Catch::Contains;

// The architecture, compute units, Problem, Shape, Schedule and splits.
using Choice = std::tuple<std::string, int, std::string, std::string, std::string, int>;

class Released : public Shell {
 public:
  Released() {
    must("'" ATTUNE_CMAKE "' -E tar xf '" ATTUNE_SOURCE_DIR "/tests/released/files/0.1.0/files.tar.xz'");
  }

  Pack pack(const std::string& name) const { return parse_pack(read_file(*this / name)); }

  std::set<Measurement> rows() const {
    std::set<Measurement> all;
    Database::reader(*this / "tuning.db").for_each([&](const Measurement& row) { all.insert(row); });
    return all;
  }

  std::set<Choice> winners() const {
    std::set<Choice> choices;
    for (const Winner& winner : find_winners(Database::reader(*this / "tuning.db").decisive_rows()).winners) {
      const Measurement& row = winner.row;
      choices.emplace(row.run.arch, row.run.compute_units, row.problem, row.shape, row.schedule, row.splits);
    }
    return choices;
  }

  std::set<Choice> winners_in(const std::string& name) const {
    const Pack packed = pack(name);
    std::set<Choice> choices;
    for (const Pack::Tuned& tuned : packed.tuned) {
      const Kernel& kernel = packed.kernels[tuned.kernel];
      choices.emplace(to_string(kernel.arch), tuned.compute_units, to_string(kernel.problem),
                      to_string(tuned.shape), kernel.schedule, tuned.splits);
    }
    return choices;
  }

  void must_run_on_both_chips(const std::string& name) const {
    must("released-program " + name + " sim:mi300x && released-program " + name + " sim:mi355x");
  }
};

TEST_CASE_METHOD(Released, "a program built against the release's header gets right results from its pack") {
  CHECK_THAT(must("released-program kernels.pack sim:mi300x"),
             Contains("with 16 splits: the winner for this shape"));
  must("released-program kernels.pack sim:mi355x");
}

TEST_CASE_METHOD(Released, "the release's job runs in today's worker, and its results can be packed") {
  CHECK_THAT(must("attune-worker --job tuning.job --device sim:mi355x --results r.tsv --pack w.pack"),
             Contains("shapes tuned: 1") && Contains("kernels that failed: 0"));
  CHECK_THAT(must("attune doctor --device sim:mi355x --pack w.pack"), Contains("kernels passed"));
  must("attune db import -o r.db r.tsv");
  CHECK_THAT(must("attune pack --db r.db -o r.pack"), Contains("carried_over: 1\n"));
}

TEST_CASE_METHOD(Released,
                 "every winner of the release's database reaches a new pack, even from its export") {
  REQUIRE(winners().size() == 6);
  const Result result = run("attune pack --db tuning.db -o new.pack");
  CHECK_THAT(result.output, Contains("carried_over: 6\nlost_winners: 0"));
  CHECK_THAT(result.errors,
             Contains("carried over and not retimed: 3 estimated on") && Contains("--refresh"));
  CHECK(winners_in("new.pack") == winners());
  // On two chips, for the tuned page size and for any: two invariant kernels, and four fast ones.
  CHECK(pack("new.pack").defaults.size() == 24);
  must_run_on_both_chips("new.pack");

  must("attune db import -o imported.db tuning.tsv && attune db export imported.db | cmp - tuning.tsv");
  CHECK_THAT(must("attune pack --db imported.db -o imported.pack --json"),
             Contains(R"("carried_over": 6)") && Contains(R"("estimated_shapes": 6)") &&
                 Contains(R"("measured_shapes": 0)"));
  CHECK(pack("imported.pack") == pack("new.pack"));
}

TEST_CASE_METHOD(Released, "with --trust-code a pack has the very code that the release timed, and it runs") {
  CHECK_THAT(must("attune pack --db tuning.db --trust-code --strict -o new.pack"),
             Contains("carried_over: 0"));
  const Pack old = pack("kernels.pack"), trusted = pack("new.pack");
  REQUIRE(trusted.tuned.size() == 6);
  for (size_t index = 0; index < 6; ++index)
    CHECK(trusted.kernels[trusted.tuned[index].kernel] == old.kernels[old.tuned.at(index).kernel]);
  must_run_on_both_chips("new.pack");
}

TEST_CASE_METHOD(Released,
                 "a refresh retimes just one device's stale winners, once, and then --strict passes") {
  const std::set<Choice> old_winners = winners();
  const std::set<Measurement> old_rows = rows();
  const auto refuses_strictly = [&](const std::string& command, const std::string& stale) {
    const Result result = run("attune " + command + " --db tuning.db --strict -o strict");
    CHECK(result.status == 2);
    CHECK_THAT(result.errors, Contains("refuses stale winners: " + stale) && Contains("tune --refresh"));
    CHECK_FALSE(std::filesystem::exists(*this / "strict"));
  };
  refuses_strictly("library", "3 estimated on AMD Instinct MI300X");

  const std::string refresh = "attune tune --refresh --db tuning.db --device sim:mi300x";
  must("cp tuning.db before.db");
  const Result first = run(refresh);
  CHECK(first.status == 0);
  CHECK_THAT(first.output, Contains("shapes_tuned: 3\nalready_tuned: 0") && Contains("still_stale: 3"));
  CHECK_THAT(first.errors, Contains("still stale: 3 estimated on AMD Instinct MI355X"));
  std::set<Choice> retimed, defaults;
  for (const Measurement& row : rows()) {
    if (old_rows.contains(row) || !has_time(row.status)) continue;
    const Choice choice{row.run.arch, row.run.compute_units, row.problem,
                        row.shape,    row.schedule,          row.splits};
    CHECK(row.run.arch == "gfx942");
    if (old_winners.contains(choice)) {
      retimed.insert(choice);
    } else {
      CHECK(row.baseline);
      defaults.insert(choice);
    }
  }
  CHECK(retimed.size() == 3);
  // On one shape today's timing model puts the default ahead of the old winner.
  CHECK(std::ranges::count_if(winners(), [&](const Choice& winner) { return defaults.contains(winner); }) ==
        1);
  CHECK_THAT(run("attune db diff before.db tuning.db").errors, Contains("other code, as after a refresh: 2"));

  const std::set<Measurement> refreshed = rows();
  CHECK(std::ranges::includes(refreshed, old_rows));
  CHECK_THAT(must(refresh), Contains("shapes_tuned: 0\nalready_tuned: 3"));
  CHECK_THAT(must("attune tune --workload workload.csv --db tuning.db --device sim:mi300x --budget 0"),
             Contains("shapes_tuned: 0\nalready_tuned: 3"));
  CHECK(rows() == refreshed);
  CHECK_THAT(must("attune pack --db tuning.db --arch gfx942 --strict -o new.pack"),
             Contains("carried_over: 0"));
  refuses_strictly("pack", "3 estimated on AMD Instinct MI355X");

  // The other chip is on a node with no compiler.
  must("attune tune --refresh --db tuning.db --emit-job refresh.job --arch gfx950");
  CHECK_THAT(must("attune-worker --job refresh.job --device sim:mi355x --results r.tsv"),
             Contains("shapes tuned: 3"));
  must("attune db import -o tuning.db r.tsv");
  CHECK_THAT(must("attune db prune tuning.db --stale"), Contains("removed_winners: 0"));
  CHECK_THAT(must("attune pack --db tuning.db --strict -o new.pack"),
             Contains("estimated_shapes: 6\ncarried_over: 0"));
}

TEST_CASE_METHOD(Released, "a check counts the stale winners, and pruning them says what is lost") {
  CHECK_THAT(must("attune db check tuning.db"), Contains("winners: 6\ncarried_over: 6"));
  CHECK_THAT(must("attune db prune tuning.db --losers --failures"), Contains("removed_winners: 0"));
  CHECK(winners().size() == 6);
  CHECK_THAT(must("attune db prune tuning.db --stale --json"), Contains(R"("removed_winners": 6)") &&
                                                                   Contains("would have retimed") &&
                                                                   Contains("no row is left for gfx950"));
}

TEST_CASE_METHOD(Released, "a refresh says which winners' schedules are lost") {
  must("sed s/waves=[0-9]*/waves=0/ tuning.tsv > old.tsv && attune db import -o old.db old.tsv");
  for (const char* where : {"--emit-job old.job --arch gfx942", "--device sim:mi300x"}) {
    const Result result = run(std::string("attune tune --refresh --db old.db ") + where);
    CHECK(result.status == 0);
    CHECK_THAT(result.errors,
               Contains("retimed with only the default") && Contains("waves=0") && Contains("--retune"));
  }
}

}  // namespace
}  // namespace attune
