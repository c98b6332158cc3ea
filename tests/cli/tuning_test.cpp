#include <random>
#include <set>

#include "core/work_list.h"
#include "db/database.h"
#include "tests/cli/shell.h"
#include "tests/db/sample_rows.h"

namespace attune {
namespace {

using Catch::Contains;

std::set<Measurement> rows_of(const std::filesystem::path& path) {
  const Database database = Database::reader(path);
  database.check();
  std::set<Measurement> rows;
  database.for_each([&](const Measurement& row) { rows.insert(row); });
  return rows;
}

TEST_CASE_METHOD(Shell,
                 "a workload is tuned, built into a library, and gives right results in a HIP program") {
  const std::string examples = "'" ATTUNE_SOURCE_DIR "/examples'";
  must("attune tune --workload " + examples + "/qwen3-8b.csv --device sim:mi300x --db t.db --budget 5");
  CHECK_THAT(must("attune db show t.db --json"),
             Contains(R"("source": "estimated")") && !Contains("measured"));
  must("attune library --db t.db -o 'the kernels'");
  must("cmake -S " + examples +
       "/paged_attention -B example -G '" ATTUNE_GENERATOR
       "' -DCMAKE_BUILD_TYPE=Release "
       "-DCMAKE_CXX_COMPILER='" ATTUNE_CXX
       "' -DCMAKE_PREFIX_PATH=\"$PWD/the kernels\" "
       "-DHIP_LIBRARY='" ATTUNE_BINARY_DIR "/lib/libattune_sim.so' && cmake --build example");
  const std::string output = must("example/paged_attention");
  CHECK_THAT(output, Contains("prefill: right") && Contains("decode: right") &&
                         Catch::Matches("[^]*decode: .* splits: [^]*"));

  write("main.c",
        "#include <attune/kernels.h>\nint main(void) { size_t n; return !attune_kernels_pack(&n) || "
        "!attune_version(); }");
  must("'" ATTUNE_CXX
       "' -x c -std=c99 -pedantic -Werror main.c -x none -I'the kernels/include' the*/lib/*.a -ldl && "
       "./a.out");
  CHECK(must("nm -D --defined-only the*/lib/*.so '" ATTUNE_BINARY_DIR
             "/lib/libattune.so' | grep ' [A-Za-z] ' | grep -v ' attune_' || true")
            .empty());
}

TEST_CASE_METHOD(Shell, "a mixed step is tuned, shared, packed and reported, with its work list") {
  write("steps.csv", "heads_q,heads_kv,head_dim,length_mix\n4,2,64,1x3000+1x90*6+200x200\n");
  must("attune tune --workload steps.csv --device sim:mi300x --db t.db --budget 1");
  must("attune db export t.db -o t.tsv && attune db import -o u.db t.tsv");
  const auto rows = rows_of(path() / "u.db");
  CHECK(rows == rows_of(path() / "t.db"));
  const auto winner = std::ranges::find(rows, Status::kVerified, &Measurement::status);
  REQUIRE(winner != rows.end());
  CHECK_THAT(winner->shape, Catch::EndsWith("length_mix=1x3000+1x90*6+200x200"));
  CHECK(is_listed(winner->splits));
  CHECK_THAT(must("attune db show u.db"), Contains("207 queries, 3740 keys"));
  CHECK_THAT(must("attune report --db u.db -o r.html && cat r.html"), Contains("up to 3000, 3740 in all"));
  CHECK_THAT(must("attune pack --db u.db -o u.pack --strict --json"), Contains(R"("estimated_shapes": 1)"));
}

TEST_CASE_METHOD(Shell, "a search that was cut short is named in 100 columns, resumed, and then reported") {
  const std::string tune =
      "attune tune --device sim:mi300x --db t.db --problem head_dim=64,head_dim_v=64,kv=paged,"
      "page_size=16,causal=1,window_left=4095,softcap=1,sinks=1 "
      "--shape batch=300,heads_q=8,heads_kv=2,seqlen_q=1,seqlen_kv=200 --budget ";
  const Result first = run(tune + "0");
  CHECK_THAT(first.output, Contains("cut-short") && Contains("cut_short: 1") && Contains("roofline"));
  CHECK_THAT(first.errors, Contains("cut short the search of 1 of 1 shapes"));
  CHECK_THAT(must(tune + "3000 | tee table"),
             Contains("finished") && Contains("shapes_tuned: 1") && Contains("cut_short: 0"));
  CHECK(must("awk 'length > 100' table").empty());
  const auto rows = rows_of(*this / "t.db");
  CHECK(std::ranges::count(rows, Status::kTimed, &Measurement::status) > 5);
  CHECK_THAT(must(tune + "3000 --json"), Contains(R"("already_tuned": 1)") &&
                                             Contains(R"("search": "finished")") &&
                                             Contains(R"("default_us")"));
  CHECK(rows_of(*this / "t.db") == rows);
  CHECK_THAT(must("attune report --db t.db -o r.html && cat r.html"),
             Contains("Gain against search time") && Contains(R"(class="label")"));
}

TEST_CASE_METHOD(Shell, "the schedules that are listed are those that generate takes") {
  const std::string problem = " --arch sm_90a --problem head_dim=64,head_dim_v=64 ";
  CHECK_THAT(must("attune schedules --json" + problem),
             Contains("\"schedules\": [\n    \"template=prefill,"));
  CHECK_THAT(must("attune schedules --template decode" + problem), !Contains("prefill"));
  refuses("attune schedules --template backward" + problem, "must be prefill or decode");
  refuses("attune schedules --arch gfx942 --problem head_dim=584", "head size");
  // The default is persistent, and this name says by its silence that it is not.
  const std::string generate = "attune generate --template prefill --emit llvm -o -" + problem;
  CHECK_THAT(must(generate), Contains("atom."));
  CHECK_THAT(must(generate + "--schedule $(attune schedules" + problem + "| grep -v persistent | head -1)"),
             !Contains("atom."));
  // These changes suit the first release's default, and not today's.
  must("attune generate --arch sm_90a --template decode --schedule stages=4 --emit mlir -o k.mlir");
}

TEST_CASE_METHOD(Shell, "a job is compiled here, measured by a worker with no LLVM, and merged back") {
  must("attune tune --workload shapes.csv --emit-job w.job --arch gfx950 --budget 0");
  CHECK_THAT(must("ldd $(command -v attune-worker attune)"), !Contains("LLVM") && !Contains("MLIR"));
  for (const std::string output : {"w.job", "./r.tsv"})
    refuses("attune-worker --job w.job --device sim:mi355x --results r.tsv --pack " + output,
            "would be overwritten");
  refuses("attune-worker --job w.job --device sim:mi300x --results r.tsv", "the kernels are for gfx950");
  const std::string worker =
      "attune-worker --job w.job --device sim:mi355x --results r.tsv --budget 600 --pack w.pack";
  CHECK_THAT(must(worker),
             Contains("shapes tuned: 2") && Contains("cut short: 2") && Contains("only a part"));
  // As if it had been killed while it wrote the last winner.
  must("truncate -s -20 r.tsv");
  CHECK_THAT(must(worker), Contains("shapes tuned: 1, already tuned: 1"));
  must("attune db import -o t.db r.tsv");
  CHECK_THAT(must("attune db check t.db"), Contains("winners: 2"));
  must("attune pack --db t.db -o t.pack");
  const Pack ours = parse_pack(read_file(*this / "t.pack")),
             workers = parse_pack(read_file(*this / "w.pack"));
  REQUIRE(workers.tuned.size() == 2);
  for (size_t index = 0; index < 2; ++index) {
    CHECK(workers.kernels[workers.tuned[index].kernel] == ours.kernels[ours.tuned[index].kernel]);
    CHECK(workers.tuned[index].splits == ours.tuned[index].splits);
  }

  // A copy of the command that cannot find its compiler.
  must("cp $(command -v attune) '" ATTUNE_BINARY_DIR "/lib/libattune_sim.so' .");
  CHECK_THAT(must("./attune doctor --device sim:mi355x --pack w.pack"),
             Contains("absent") && Contains("kernels passed"));
  CHECK_THAT(must("./attune doctor --device sim:mi300x --pack w.pack; test $? = 1"),
             Contains("has no kernel"));
  refuses("./attune pack --db t.db -o other.pack", "cannot load the compiler");
}

TEST_CASE_METHOD(
    Shell, "hip:all gives each of a node's GPUs a share, and a simulator behind HIP still only estimates") {
  must("ATTUNE_SIM_DEVICES=mi300x,mi300x ATTUNE_HIP_LIBRARY='" ATTUNE_BINARY_DIR
       "/lib/libattune_sim.so' "
       "attune tune --workload shapes.csv --device hip:all --db t.db --budget 0");
  std::set<Run> runs;
  for (const Measurement& row : rows_of(*this / "t.db")) {
    CHECK(row.run.source == Source::kEstimated);
    if (row.status == Status::kVerified) runs.insert(row.run);
  }
  CHECK(runs.size() == 2);
}

TEST_CASE_METHOD(Shell, "two tuners write their shards to one file at once, and a third finds nothing left") {
  must(kTune + "--db t.db --budget 2 --shard 1/2 & " + kTune + "--db t.db --budget 2 --shard 2/2 && wait $!");
  const auto rows = rows_of(*this / "t.db");
  CHECK_THAT(must(kTune + "--db t.db --budget 0"), Contains("shapes_tuned: 0\nalready_tuned: 2"));
  CHECK(rows_of(*this / "t.db") == rows);
  // Another type is another Problem, for which nothing has been done.
  CHECK_THAT(must(kTune + "--db t.db --budget 0 --dtype fp16"),
             Contains("shapes_tuned: 2\nalready_tuned: 0"));
}

TEST_CASE_METHOD(Shell,
                 "a tuner that is interrupted or killed fifty times loses no row, and a rerun finishes") {
  std::string shapes = "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim\n";
  for (int keys = 1; keys <= 300; ++keys) shapes += "1,1,1,1," + std::to_string(keys) + ",64\n";
  write("shapes.csv", shapes);
  const std::string tune = kTune + "--db t.db --budget 0 --jobs 1";
  must(tune + " --shard 0/300");
  std::mt19937 random(Catch::rngSeed());
  std::set<Measurement> committed = rows_of(*this / "t.db");
  for (int kill = 0; kill < 50; ++kill) {
    // Half of the kills come at any time, and half once the tuner has been seen to write.
    std::string script = "touch mark; env --default-signal=INT " + tune + " --retune & ";
    if (kill % 2 == 1) script += "while [ ! t.db -nt mark ] && kill -0 $! ; do sleep 0.01; done; ";
    script += "sleep 0.0" + std::to_string(random() % 100);
    script += kill % 5 == 0 ? "; kill -INT $!; wait" : "; kill -KILL $!; wait";
    run(script);
    const auto rows = rows_of(*this / "t.db");
    REQUIRE(std::ranges::includes(rows, committed));
    committed = rows;
  }
  CHECK(committed.size() > 10);
  CHECK_THAT(must(tune + " --shard 0/30"), !Contains("already_tuned: 0") && Contains("without_a_winner: 0"));
}

TEST_CASE_METHOD(Shell, "a full disk stops the tuner with one line, and leaves a valid database") {
  must(kTune + "--db t.db --budget 0 --shard 0/2");
  const auto rows = rows_of(*this / "t.db");
  const Result result = run("ulimit -f 8; " + kTune + "--db t.db --budget 0");
  CHECK(result.status == 1);
  CHECK_THAT(result.errors, Contains("attune: cannot use t.db"));
  CHECK(rows_of(*this / "t.db") == rows);
  CHECK_THAT(must(kTune + "--db t.db --budget 0"), Contains("shapes_tuned: 1\nalready_tuned: 1"));
}

TEST_CASE_METHOD(Shell, "a database's text is neither a formula in CSV nor a control code on the terminal") {
  Database::writer(*this / "t.db").insert(sample_win(sample_run("\xFF"), "=cmd|\"x\",\033[2J\n", 1, 2));
  CHECK_THAT(must("attune db show t.db --csv"), Contains(R"(,"'=cmd|""x"",?[2J?",)"));
  CHECK_THAT(must("attune db show t.db"), !Contains("\033"));
  CHECK_THAT(must("attune db show t.db --json"), Contains(R"(\u001b[2J\n")"));
}

TEST_CASE_METHOD(Shell, "the shapes that a model gives can be saved, and read back as a workload") {
  const std::string model = "attune workload --tp 4 --model '" ATTUNE_SOURCE_DIR "/examples/qwen3-8b.json' ";
  CHECK_THAT(must(model + "--json | tee w.json"),
             Contains(R"("heads_q": 8)") && Contains(R"("window_left": -1)"));
  const std::string shapes = must(model + "--csv | tee w.csv");
  CHECK(must("attune workload --workload w.json --csv") == shapes);
  CHECK(must("attune workload --workload w.csv --csv") == shapes);
}

TEST_CASE_METHOD(Shell, "bad input gets one line, status 2 and no file") {
  write("broken.json", "{\"a\": ");
  Database::writer(*this / "empty.db");
  const std::string generate = "attune generate --arch gfx942 --template decode --emit asm -o k.s ";
  refuses("attune", "subcommand");
  refuses("attune tune --modle x", "unexpected argument --modle");
  refuses("attune tune --model missing.json --device sim:mi300x --db t.db", "missing.json: No such file");
  refuses("attune tune --model broken.json --device sim:mi300x --db t.db", "not valid JSON");
  refuses("attune tune --workload shapes.csv --device tpu:0 --db t.db", "unknown device 'tpu:0'");
  refuses("attune tune --workload shapes.csv --device hip:99 --db t.db", "cannot open device hip:99");
  refuses(kTune + "--device sim:mi355x --db t.db", "sim:mi355x is unlike sim:mi300x");
  refuses(kTune + "--db t.db --tp 3", "do not divide among 3 ranks");
  refuses(kTune + "--db t.db --budget -1", "--budget must be at least 0");
  refuses(kTune + "--db t.db --page-size 0", "--page-size must be at least 1");
  refuses(kTune + "--db t.db --shard 3/2", "no shard 3/2");
  refuses(kTune + "--db missing/t.db", "cannot open missing/t.db");
  refuses(kTune + "--db shapes.csv", "not an attune database");
  const std::string refresh = "attune tune --refresh --device sim:mi300x --db ";
  refuses(refresh + "missing.db", "No such file");
  for (const char* flag : {"--workload shapes.csv", "--tp 2", "--shard 1/2"})
    refuses((refresh + "empty.db ").append(flag), "takes its shapes from the database");
  refuses(refresh + "empty.db --retune", "does not search");
  refuses("attune tune --refresh --emit-job r.job --arch gfx942", "--refresh needs --db");
  refuses("attune tune --refresh --emit-job empty.db --arch gfx942 --db empty.db", "would be overwritten");
  refuses("attune pack --arch gfx942 --problem causal=1 --strict -o k.pack", "--strict needs --db");
  refuses(generate + "--schedule waves=3", "waves");
  refuses(generate + "--head-dim 7", "head size");
  refuses("attune db show missing.db", "No such file");
  refuses("attune db merge -o t.db empty.db shapes.csv", "not an attune database");
  refuses("attune db prune missing.db --losers", "No such file");
  refuses("attune library --db empty.db -o lib", "no winner to pack");
  refuses("attune report --db empty.db -o empty.db", "would be overwritten");
  for (const std::string input : {"empty.db", "shapes.csv"})
    refuses("attune tune --workload shapes.csv --arch gfx942 --db empty.db --emit-job " + input,
            "would be overwritten");
  refuses("attune workload --problem causal=1 --shape batch=1 --page-size 16", "say everything");
  refuses("attune-worker --job shapes.csv --device sim:mi300x --results r.tsv", "not an attune job file");
}

TEST_CASE_METHOD(Shell, "generate writes the schedule that is asked for") {
  const std::string generate =
      "attune generate --arch gfx942 --template decode --head-dim 64 --emit asm -o - ";
  const std::string assembly = must(generate);
  CHECK_THAT(assembly, Contains("v_mfma"));
  CHECK(must(generate + "--schedule waves=1,keys_per_block=32") != assembly);
}

}  // namespace
}  // namespace attune
