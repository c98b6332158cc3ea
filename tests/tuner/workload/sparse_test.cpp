// Functions, block maps and lists, in workload files and in models' configs.
#include <catch2/catch.hpp>

#include <set>

#include "tests/scratch_folder.h"
#include "tuner/workload/model.h"
#include "tuner/workload/training.h"

namespace attune {
namespace {

using Catch::Contains;

Workload workload_from(const std::string& text, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  return read_workload(folder.write("w", text), deployment);
}

// The Problem of one row, which has these columns beside the required ones.
Problem row_problem(const std::string& columns, const std::string& cells, const Deployment& deployment = {}) {
  const std::string text =
      "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim," + columns + "\n8,16,1,1,2048,512," + cells;
  return workload_from(text, deployment).items().at(0).problem;
}

Problem paged(const std::string& fields) {
  return parse_problem("head_dim=512,kv=paged,page_size=16," + fields);
}

TEST_CASE("a row with a mask of its own is not causal unless it says so") {
  CHECK(row_problem("mask_mod", R"x("(k <= p) | t0_bool[b, k]")x") == paged("mask_mod=(k<=p)|t0_bool[b,k]"));
  CHECK(row_problem("mask_mod,causal", "k > i0,1") == paged("causal=1,mask_mod=i0<k"));
  CHECK(row_problem("Mask Mod", "0 <= p - k < 256") == paged("causal=1,window_left=255"));
  CHECK(row_problem("block_queries,block_keys", "128,64") == paged("block_queries=128,block_keys=64"));
  CHECK(row_problem("score_mod,mask_mod,block_keys,sparse", "-score,,0,false") ==
        paged("causal=1,score_mod=-score"));
  const Workload listed = workload_from(R"([{"batch": 1, "heads_q": 2, "heads_kv": 2, "seqlen_q": 9,
      "seqlen_kv": 9, "head_dim": 512, "mask_mod": "d = q - k; d * d < i0"}])");
  CHECK(listed.items().at(0).problem == paged("mask_mod=x0=q-k;x0*x0<i0"));
  CHECK_THROWS_WITH(row_problem("score_mod", "sin(score)"),
                    Contains(":2: score_mod: at character 1: unknown function 'sin'"));
}

TEST_CASE("0 and none turn a row's function, list or record off") {
  const std::string off = GENERATE("0", "none", "False");
  const Deployment flags{.sparse = {.record = KvRecord::kDeepSeekV4}};
  for (const char* column : {"score_mod", "mask_mod", "sparse", "record", "second_pool"})
    CHECK(row_problem(column, off) == paged("causal=1"));
  CHECK(row_problem("v_in_k,sparse,record", "1,tokens," + off, flags) == paged("v_in_k=1,sparse=tokens"));
  CHECK(row_problem("problem,mask_mod", "mask_mod=k<i0," + off) == parse_problem("head_dim=512"));
}

TEST_CASE("a file's own column may have the name of one that release 0.1.0 lacked") {
  const std::string header = "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,",
                    row = "\n8,16,1,1,2048,512,";
  const auto [column, cell] = GENERATE(table<std::string, std::string>({{"record", "17"},
                                                                        {"sparse", "0.5"},
                                                                        {"sparse", "1"},
                                                                        {"pass", "ok"},
                                                                        {"score_mod", "alibi"},
                                                                        {"mask_mod", "1"}}));
  const Workload workload = workload_from(header + column + row + "0" + row + cell + row + cell);
  CHECK(workload.items() == std::vector<WorkItem>{{paged("causal=1"), {8, 16, 1, 1, 2048}, 3}});
  REQUIRE(workload.notes.size() == 1);
  CHECK_THAT(workload.notes[0], Contains("the column '" + column + "' was taken for one of your own"));
}

TEST_CASE("a JSON file's own record may be any value") {
  const std::string record = GENERATE("17", R"("a")", R"({"batch": 2})", "[1]");
  const Workload workload = workload_from(R"([{"record": )" + record + R"(, "batch": 1, "heads_q": 2,
      "heads_kv": 2, "seqlen_q": 9, "seqlen_kv": 9, "head_dim": 512}])");
  CHECK(workload.has(paged("causal=1"), {1, 2, 2, 9, 9}));
  CHECK_THAT(workload.notes.at(0), Contains("the column 'record' was taken for one of your own"));
}

TEST_CASE("a mistake in a column of ours is not taken for the file's own column") {
  CHECK_THROWS_WITH(row_problem("sparse", "token"), Contains(":2: sparse must be one of"));
  CHECK_THROWS_WITH(row_problem("record", "v3"), Contains(":2: record must be one of"));
  CHECK_THROWS_WITH(row_problem("sparse,record", "tokens,fp8_ds_mla"), Contains(":2: record must be one of"));
  CHECK_THROWS_WITH(row_problem("mask_mod", "causal\n8,16,1,1,2048,512,k<i0"),
                    Contains(":2: mask_mod: at character 1: unknown name 'causal'"));
}

TEST_CASE("a row's lists and records come from its columns, and else from the flags") {
  const std::string lists = "v_in_k=1,sparse=tokens,";
  const Deployment flags{.sparse = {.record = KvRecord::kDeepSeekV4, .flash_mla_lse = true}};
  CHECK(row_problem("v_in_k,sparse,kv_dtype,record,second_pool,largest_scores",
                    "1,tokens,e4m3fnuz,v4,e4m3fn,1") ==
        paged(lists + "cache=e4m3fnuz,record=v4,second_pool=e4m3fn,largest_scores=1"));
  CHECK(row_problem("v_in_k,sparse,second_pool", "1,tokens,yes", flags) ==
        paged(lists + "cache=e4m3fn,record=v4,second_pool=same,flash_mla_lse=1"));
  CHECK(row_problem("v_in_k,sparse,record,flash_mla_lse", "1,tokens,plain,0", flags) == paged(lists));
  CHECK(row_problem("sparse,page_size", "pages,128", flags) ==
        parse_problem("head_dim=512,kv=paged,page_size=128,causal=1,sparse=pages"));
  CHECK_THROWS_WITH(row_problem("sparse,causal", "tokens,1"), Contains("cannot go with a causal mask"));
  CHECK_THROWS_WITH(row_problem("sparse", "page"), Contains("sparse must be one of none, tokens, pages"));
}

TEST_CASE("training takes a row's functions, and leaves out its lists") {
  const Workload workload = with_training(
      workload_from("batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,page_size,mask_mod,sparse\n"
                    "1,2,2,256,256,64,,k<i0,\n1,2,2,256,256,64,64,,pages"));
  CHECK(workload.items().size() == 4);
  CHECK(workload.has(parse_problem("head_dim=64,mask_mod=k<i0,pass=backward"), {1, 2, 2, 256, 256}));
  CHECK_THAT(workload.notes.at(0), Contains("--training leaves out"));
}

Model model_from(const std::string& keys, const Deployment& deployment = {.page_size = 64}) {
  const ScratchFolder folder;
  return read_model(folder.write("config.json", R"({"dtype": "bfloat16", )" + keys + "}"), deployment);
}

// For each layer: its count, heads, the keys that a query sees of 16,384, and its Problem's name.
std::vector<std::string> summary_of(const Model& model) {
  std::vector<std::string> lines;
  for (const Layer& layer : model.layers) {
    CHECK(layer.unsupported.empty());
    const std::string name = to_string(layer.problem);
    lines.push_back(std::to_string(layer.count.value_or(0)) + " of " + std::to_string(layer.heads_q) + "/" +
                    std::to_string(layer.heads_kv) + " x " + std::to_string(layer.list.at(16384)) + " " +
                    name.substr(name.find(',') + 1));
  }
  return lines;
}

using Lines = std::vector<std::string>;

const std::string kV32 = R"("model_type": "deepseek_v32", "num_hidden_layers": 61, "num_attention_heads": 128,
    "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "index_topk": 2048)";

TEST_CASE("DeepSeek V3.2 reads token lists from its latent cache, with a sequence for each query") {
  const std::string sizes =
      "head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,page_size=64,causal=0,sparse=tokens";
  const Model model = model_from(kV32, {.tensor_parallel = 8, .page_size = 64});
  CHECK(summary_of(model) == Lines{"61 of 16/1 x 2048 " + sizes});
  CHECK(model.notes.empty());
  const Workload workload = workload_of(model, /*training=*/true);
  std::set<std::pair<int, int>> lengths;
  for (const WorkItem& item : workload.items()) lengths.emplace(item.shape.seqlen_q, item.shape.seqlen_kv);
  CHECK(lengths == std::set<std::pair<int, int>>{{1, 1024}, {1, 2048}});
  for (const int queries : {1, 1024}) CHECK(workload.has(model.layers[0].problem, {queries, 16, 1, 1, 2048}));
  CHECK_THAT(workload.notes.at(0), Contains("--training leaves out the sparse layers"));

  CHECK(summary_of(model_from(kV32, {.page_size = 64, .sparse = {.record = KvRecord::kDeepSeekV32}})) ==
        Lines{"61 of 128/1 x 2048 cache=e4m3fn," + sizes + ",record=v3.2"});
  CHECK_THAT(workload_of(model_from(kV32, {.sparse = {.record = KvRecord::kDeepSeekV4}})).notes.back(),
             Contains("not tuned: the record v4 has 512 channels, not 576"));
}

TEST_CASE("GLM-5 Next lists tokens in every fourth layer, with the group that is not yet whole") {
  CHECK(summary_of(model_from(R"("text_config": {"model_type": "glm5_next_text", "num_hidden_layers": 45,
      "num_attention_heads": 64, "kv_lora_rank": 512, "qk_nope_head_dim": 256, "qk_rope_head_dim": 0,
      "v_head_dim": 256, "head_dim": 0, "index_topk": 2048, "index_kpool": 4})")) ==
        Lines{"11 of 64/1 x 2051 "
              "head_dim=512,head_dim_v=512,v_in_k=1,kv=paged,page_size=64,causal=0,sparse=tokens"});
}

TEST_CASE("DeepSeek V4's layers read a window, and a second pool by their compression") {
  const std::string keys = R"("model_type": "deepseek_v4", "num_hidden_layers": 4, "num_attention_heads": 64,
      "num_key_value_heads": 1, "head_dim": 512, "sliding_window": 128, "index_topk": 512, )";
  const std::string kinds = GENERATE(R"("compress_ratios": [0, 4, 128, 4, 0], "num_nextn_predict_layers": 1)",
                                     R"("layer_types": ["sliding_attention", "compressed_sparse_attention",
      "heavily_compressed_attention", "compressed_sparse_attention"], "compress_rates":
      {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128})");
  const std::string name =
      "head_dim=512,head_dim_v=512,v_in_k=1,kv=paged,page_size=64,causal=0,sinks=1,sparse=tokens";
  const Model model = model_from(keys + kinds);
  CHECK(summary_of(model) == Lines{"1 of 64/1 x 128 " + name, "2 of 64/1 x 640 " + name + ",second_pool=same",
                                   "1 of 64/1 x 256 " + name + ",second_pool=same"});
  CHECK(model.notes.empty());

  const Model two_dialects =
      model_from(keys + kinds,
                 {.kv_dtype = DataType::kE4m3fnuz, .sparse = {KvRecord::kDeepSeekV4, SecondPool::kE4m3fn}});
  CHECK_FALSE(two_dialects.layers.at(0).problem.has_second_pool());
  CHECK(two_dialects.layers.at(1).problem.kv_dtype() == DataType::kE4m3fnuz);
  CHECK(two_dialects.layers.at(1).problem.second_kv_dtype() == DataType::kE4m3fn);

  const Model second_fnuz =
      model_from(keys + kinds, {.sparse = {KvRecord::kDeepSeekV4, SecondPool::kE4m3fnuz}});
  CHECK(second_fnuz.layers.at(1).problem.second_kv_dtype() == DataType::kE4m3fnuz);
  for (const Layer& layer : second_fnuz.layers) CHECK(layer.unsupported.empty());

  const Deployment none{.sparse = {.second_pool = SecondPool::kNone}};
  CHECK_THROWS_WITH(model_from(keys + kinds, none), Contains("--second-pool cannot be none"));
  CHECK_THROWS_WITH(row_problem("v_in_k,sparse,second_pool", "1,tokens,1", none),
                    Contains("--second-pool cannot be none"));
}

TEST_CASE("MiniMax M3's sparse layers read lists of pages of the indexer's size") {
  const std::string keys = R"("model_type": "minimax_m3_vl_text", "num_hidden_layers": 3,
      "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128, )";
  const std::string kinds = GENERATE(R"("index_block_size": 256, "index_topk_blocks": 4, "index_n_heads": 4,
      "layer_types": ["full_attention", "indexed_attention", "minimax_m3_sparse"])",
                                     R"("sparse_attention_config": {"sparse_block_size": 256,
      "sparse_topk_blocks": 4, "sparse_num_index_heads": 4, "sparse_attention_freq": [0, 1, 1]})");
  const Model model = model_from(keys + kinds);
  CHECK(summary_of(model) ==
        Lines{"1 of 64/4 x 0 head_dim=128,head_dim_v=128,kv=paged,page_size=64,causal=1",
              "2 of 64/4 x 1024 head_dim=128,head_dim_v=128,kv=paged,page_size=256,causal=1,sparse=pages"});
  CHECK(model.notes == Lines{"--page-size does not apply to page lists, whose pages have the config's size"});
  const Model invariant = model_from(keys + kinds, {.numerics = Numerics::kInvariant});
  CHECK(invariant.layers.at(0).unsupported.empty());
  CHECK(invariant.layers.at(1).unsupported == Lines{"page lists have no invariant numerics"});
}

}  // namespace
}  // namespace attune
