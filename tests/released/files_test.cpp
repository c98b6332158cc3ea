// What a release stored must open in every later one. So no file under files/ ever changes, nor what these
// tests expect of it: a new version of a format gets a new file. Their rows and code are made up.
#include <catch2/catch.hpp>

#include "core/digest.h"
#include "core/pack.h"
#include "db/sharing.h"
#include "runtime/selection.h"
#include "tests/scratch_folder.h"
#include "tuner/workload/workload.h"

namespace attune {
namespace {

const std::filesystem::path kFiles = ATTUNE_SOURCE_DIR "/tests/released/files";

constexpr Problem kPlain{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};
constexpr Problem kFeatures{.dtype = DataType::kFp16,
                            .head_dim = 192,
                            .kv = KvStorage::kPaged,
                            .page_size = 544,
                            .numerics = Numerics::kInvariant,
                            .cache = CacheType::kE4m3fnuz,
                            .layout = KvLayout::kVectorized,
                            .corner = Corner::kTopLeft,
                            .window_left = 30,
                            .window_right = 7,
                            .sink_tokens = 4,
                            .chunk = 64,
                            .key_mask = true,
                            .tree_mask = true,
                            .softcap = true,
                            .alibi = true,
                            .bias = BiasType::kFp32,
                            .sinks = true};
constexpr Problem kLatent{.head_dim = 576,
                          .head_dim_v = 512,
                          .kv = KvStorage::kPaged,
                          .causal = true,
                          .v_in_k = true,
                          .window_left = 127,
                          .bias = BiasType::kOutputType};
constexpr Shape kShape{.batch = 1, .heads_q = 32, .heads_kv = 8, .seqlen_q = 1, .seqlen_kv = 4096};

// Format 1 has one code object for all five.
std::map<Role, EntryPoint> entries(const char* attention, int threads, int shared_bytes, int wave_size,
                                   const char* bytes) {
  const Code code(bytes);
  return {{Role::kAttention, {attention, threads, shared_bytes, code}},
          {Role::kCombine, {"attune_combine", 256, 0, code}},
          {Role::kAppend, {"attune_append", 256, 0, code}},
          {Role::kMerge, {"attune_merge", 256, 0, code}},
          {Role::kCheck, {"attune_check", wave_size, 0, code}}};
}

const Pack kPack{
    .kernels = {{Arch::kGfx942, kPlain, "first", 16, 128, 0, true, "",
                 entries("attune_decode", 256, 0, 64, "no code 1")},
                {Arch::kGfx942, kFeatures, "second", 256, 64, 0, false, "v1-gfx942-fp16-192-128",
                 entries("attune_prefill", 512, 0, 64, "no code 2")},
                {Arch::kSm90a, kLatent, "third", 128, 80, 2, false, "",
                 entries("attune_prefill", 384, 98304, 32, "no code 3")}},
    .defaults = {1, 2},
    .tuned = {{.kernel = 0, .compute_units = 304, .shape = kShape, .splits = 16, .measured = true}}};

TEST_CASE("a pack of format 1 opens, and its winner is selected") {
  const Pack pack = parse_pack(read_file(kFiles / "format-1.pack"));
  CHECK(pack == kPack);
  const auto selection = select(pack, Arch::kGfx942, 304, kPlain, kShape);
  REQUIRE(selection);
  CHECK(std::tuple(selection->kernel->schedule, selection->splits, selection->match) ==
        std::tuple("first", 16, Match::kExact));
}

TEST_CASE("a pack of format 2 opens with both passes, and its backward winner is selected") {
  constexpr Problem kBackward{.causal = true,
                              .numerics = Numerics::kInvariant,
                              .sinks = true,
                              .dropout = true,
                              .pass = Pass::kBackward};
  constexpr Shape kTrained{.batch = 2, .heads_q = 32, .heads_kv = 8, .seqlen_q = 4096, .seqlen_kv = 4096};
  const auto own_entries = [](std::initializer_list<const char*> roles) {
    std::map<Role, EntryPoint> all;
    for (const std::string role : roles)
      all[parse_value<Role>(role, "a role")] = {"attune_" + role, 256, 0, Code("no code for " + role)};
    return all;
  };
  const Pack expected{
      .kernels = {{Arch::kGfx942, kPlain, "first", 16, 128, 0, true, "",
                   own_entries({"attention", "combine", "append", "merge", "check", "list"}), 2},
                  {Arch::kGfx942, kBackward, "second", 128, 64, 0, false, "g1-gfx942-bf16-128-128",
                   own_entries(
                       {"check", "delta", "clear", "dsinks", "dkdv", "dq", "dkdv_spilling", "dq_spilled"}),
                   1, 256}},
      .defaults = {0},
      .tuned = {{.kernel = 0,
                 .compute_units = 304,
                 .shape = with_lengths(kShape, {{1, 300}, {64, 512}}),
                 .splits = -4096,
                 .carried_over = true},
                {.kernel = 1, .compute_units = 304, .shape = kTrained, .measured = true}}};
  const Pack pack = parse_pack(read_file(kFiles / "format-2.pack"));
  CHECK(pack == expected);
  const auto selection = select(pack, Arch::kGfx942, 304, kBackward, kTrained);
  REQUIRE(selection);
  CHECK(std::pair(selection->kernel->schedule, selection->match) ==
        std::pair(std::string("second"), Match::kExact));
}

TEST_CASE("a pack of format 3 opens, with the order of its kernel's grid") {
  Pack expected = parse_pack(read_file(kFiles / "format-2.pack"));
  expected.kernels.front().heads_together = 8;
  CHECK(parse_pack(read_file(kFiles / "format-3.pack")) == expected);
}

TEST_CASE("the first release's database and export give their rows, and can be added to") {
  const ScratchFolder folder;
  const std::filesystem::path stored = folder / "stored.db", imported = folder / "imported.db";
  Connection(stored, true).execute(read_file(kFiles / "schema-3.sql"));
  import_text(imported, std::array{kFiles / "export-1.tsv"});
  CHECK(export_text(Database::reader(stored)) == export_text(Database::reader(imported)));

  const Database database = Database::reader(stored);
  database.check();
  CHECK(database.size() == 9);
  const std::vector<Winner> winners = find_winners(database.decisive_rows()).winners;
  REQUIRE(winners.size() == 1);
  CHECK(winners[0].baseline_us == 20);
  CHECK(winners[0].row == Measurement{.run = {"2026-01-01T00:00:00.000Z-00000000", "gfx942", 304, "a model",
                                              "a driver", "a compiler", Source::kMeasured},
                                      .problem = to_string(kPlain),
                                      .shape = to_string(kShape),
                                      .schedule = "first",
                                      .code_digest = digest("no code 1"),
                                      .splits = 16,
                                      .status = Status::kVerified,
                                      .samples = 9,
                                      .median_us = 12.5,
                                      .spread = 0.01,
                                      .error = 0.002});
  CHECK(database.stored_kernel(winners[0].row) == kPack.kernels[0]);
  const std::vector<Measurement> rows = database.decisive_rows();
  const auto differing = std::ranges::find(rows, Status::kDiffers, &Measurement::status);
  REQUIRE(differing != rows.end());
  CHECK(std::tuple(differing->problem, differing->contract, differing->detail) ==
        std::tuple(to_string(kFeatures), kPack.kernels[1].contract, "a tab\tand a\nline"));

  Measurement later = winners[0].row;
  later.run.id = new_run_id();
  Database::writer(stored).insert(std::array{later});
  CHECK(Database::reader(stored).size() == 10);
}

TEST_CASE("a database of schema 4 gives the same rows, and its checksums still hold") {
  const ScratchFolder folder;
  for (const std::string schema : {"3", "4"})
    Connection(folder / schema, true).execute(read_file(kFiles / ("schema-" + schema + ".sql")));
  const Database before = Database::reader(folder / "3"), after = Database::reader(folder / "4");
  after.check();
  CHECK(export_text(after) == export_text(before));
  CHECK(after.had_checksums());
  CHECK_FALSE(before.had_checksums());
}

TEST_CASE("the first release's workloads, with every column, keep their meaning") {
  Workload expected;
  expected.add({kPlain, kShape});
  expected.add({kFeatures, {2, 32, 8, 4, 512}, 0.5});
  expected.add({kLatent, {3, 16, 1, 1, 8192}, 2});
  expected.add({{.dtype = DataType::kE4m3fn, .head_dim = 72, .head_dim_v = 72, .window_left = 9},
                {4, 16, 16, 729, 729}});
  expected.add({{.head_dim = 64,
                 .head_dim_v = 64,
                 .kv = KvStorage::kPaged,
                 .page_size = 16,
                 .causal = true,
                 .layout = KvLayout::kVectorized,
                 .sinks = true},
                {5, 64, 8, 1, 1024}});
  const Workload workload = read_workload(kFiles / GENERATE("workload-1.csv", "workload-1.json"), {});
  CHECK(workload.items() == expected.items());
  CHECK(workload.notes.empty());
}

}  // namespace
}  // namespace attune
