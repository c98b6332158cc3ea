#include "core/pack.h"
#include "db/database.h"
#include "tests/cli/shell.h"
#include "tests/cli/tensors.h"

namespace attune {
namespace {

using Catch::Contains;

constexpr Problem kBackward{.head_dim = 32, .head_dim_v = 32, .causal = true, .pass = Pass::kBackward};

int kernels_for(const std::filesystem::path& pack, const Problem& problem) {
  return std::ranges::count(parse_pack(read_file(pack)).kernels, problem, &Kernel::problem);
}

TEST_CASE_METHOD(Shell, "training is tuned, shared, reported, refreshed, packed and checked") {
  write("train.csv",
        "heads_q,heads_kv,head_dim,page_size,length_mix\n4,1,32,0,200x200*2\n4,1,32,0,70x70+150x150\n");
  CHECK_THAT(must("attune tune --workload train.csv --training --device sim:mi300x --db t.db --budget 0"),
             Contains("shapes_tuned: 4") && Contains("pass=backward") && Contains("template=backward"));
  CHECK_THAT(
      must("attune db export t.db -o t.tsv && attune db import -o u.db t.tsv && attune db show u.db --json"),
      Contains(R"("pass": "backward")") && Contains(R"("pass": "forward")"));
  CHECK_THAT(must("attune report --db u.db -o r.html && cat r.html"), Contains("<p>The backward pass"));

  must("attune pack --db t.db --trust-code -o trusted.pack && attune pack --db u.db --strict -o t.pack");
  CHECK(read_file(*this / "trusted.pack") == read_file(*this / "t.pack"));
  CHECK_THAT(must("attune doctor --device sim:mi300x --pack t.pack"),
             Contains("kernels passed (backward: 1)"));

  std::vector<Measurement> rows = Database::reader(*this / "t.db").decisive_rows();
  for (Measurement& row : rows) {
    if (row.problem == to_string(kBackward)) row.code_digest = digest("older " + row.code_digest);
  }
  Database::writer(*this / "stale.db").insert(rows);
  CHECK_THAT(must("attune pack --db stale.db -o s.pack --json"), Contains(R"("carried_over": 2)"));
  CHECK_THAT(must("attune tune --refresh --db stale.db --device sim:mi300x"),
             Contains("shapes_tuned: 2") && Contains("still_stale: 0"));
}

TEST_CASE_METHOD(Shell, "a recorded backward pass is tuned by a worker, whose winner then serves it") {
  const Tensor zeros = tensor_of("BF16", {1, 40, 2, 32}, std::vector<uint16_t>(size_t{40} * 2 * 32));
  write_safetensors(*this / "in.safetensors", {{"q", zeros}, {"k", zeros}, {"v", zeros}, {"do", zeros}});
  const std::string train = kRun + "--backward --causal ";
  must("ATTUNE_RECORD=live.csv " + train);
  must("attune tune --workload live.csv --emit-job w.job --arch gfx942 --budget 0");
  CHECK_THAT(must("attune-worker --job w.job --device sim:mi300x --results r.tsv --budget 0 --pack w.pack"),
             Contains("shapes tuned: 2"));
  CHECK_THAT(must(train + "--pack w.pack | grep backward_kernel"), Contains("the winner for this shape"));
}

TEST_CASE_METHOD(Shell, "a database that was tuned for serving is packed with default kernels for training") {
  write("shapes.csv", "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim\n1,4,2,1,512,32\n");
  must(kTune + "--db t.db --budget 0 && attune pack --db t.db -o serving.pack");
  CHECK(kernels_for(*this / "serving.pack", kBackward) == 0);
  must("attune pack --db t.db --training -o t.pack");
  CHECK(kernels_for(*this / "t.pack", kBackward) == 1);
  CHECK(kernels_for(*this / "t.pack", with_pass(kBackward, Pass::kForward)) > 0);
}

TEST_CASE_METHOD(Shell, "doctor checks a pack's gradients, and finds two kernels whose bits differ") {
  must("attune pack --arch gfx942 --problem head_dim=32,numerics=invariant,pass=backward -o t.pack");
  const std::string doctor = "attune doctor --device sim:mi300x --pack t.pack";
  CHECK_THAT(must(doctor), Contains("1 of 1 kernels passed") && Contains("g1-gfx942-bf16-32-32"));

  // Only a sequence of over 512 keys can tell this kernel from the first.
  must(
      "attune pack --arch gfx942 --problem head_dim=32,numerics=invariant,pass=backward,chunk=512 -o "
      "other.pack");
  Pack pack = parse_pack(read_file(*this / "t.pack"));
  Kernel planted = parse_pack(read_file(*this / "other.pack")).kernels.at(0);
  planted.problem = pack.kernels.at(0).problem;
  pack.add(planted);
  write("t.pack", serialize(pack));
  CHECK_THAT(must(doctor + " | grep invariance"), Contains("failed") && Contains("differs from"));
}

TEST_CASE_METHOD(Shell, "a model's training shapes can be saved, and read back as a workload") {
  const std::string shapes = must("attune workload --tp 4 --training --csv --model '" ATTUNE_SOURCE_DIR
                                  "/examples/qwen3-8b.json' | tee w.csv");
  CHECK_THAT(shapes, Contains(",pass,") && Contains(R"(,"backward",)"));
  CHECK(must("attune workload --workload w.csv --csv") == shapes);
}

TEST_CASE_METHOD(Shell, "generate writes the backward pass by its flag, its template or its problem") {
  const std::string generate = "attune generate --arch gfx942 --emit mlir -o - ";
  const std::string module = must(generate + "--head-dim 32 --causal --backward");
  CHECK_THAT(module, Contains("dkdv"));
  CHECK((must(generate + "--head-dim 32 --causal --template backward") == module));
  CHECK((must(generate + "--problem " + to_string(kBackward)) == module));
}

TEST_CASE_METHOD(Shell, "what has no backward pass is refused with the reason") {
  const std::string generate = "attune generate --arch gfx942 --emit asm -o k.s ";
  refuses(generate, "give --template, or --backward");
  refuses(generate + "--backward --template decode", "one template is backward");
  refuses(generate + "--backward --page-size 16", "paged KV has no backward pass");
  refuses(generate + "--backward --dtype e4m3fnuz", "fp8 has no backward pass");
  refuses("attune pack --arch gfx942 --problem head_dim=512 --training -o t.pack", "up to 256, not 512");
  refuses("attune library --arch gfx942 --problem kv=paged,pass=backward -o lib",
          "paged KV has no backward pass");
  refuses(kTune + "--db t.db --training", "no shape has a backward pass: --training leaves out the steps");
  Database::writer(*this / "empty.db");
  refuses("attune tune --refresh --training --device sim:mi300x --db empty.db",
          "takes its shapes from the database");
}

}  // namespace
}  // namespace attune
