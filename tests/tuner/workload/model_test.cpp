#include "tuner/workload/model.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <set>

#include "tests/scratch_folder.h"

namespace attune {
namespace {

using Catch::Contains;

Model model_from(const std::string& keys, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  folder.write("config.json", "{" + keys + "}");
  return read_model(folder.path(), deployment);
}

const std::string kSizes = R"("num_attention_heads": 32, "num_key_value_heads": 2, "num_hidden_layers": 4, )";

TEST_CASE("a hybrid model's attention layers are sharded, and give decode and prefill shapes") {
  const Model model =
      model_from(kSizes + R"("hidden_size": 4096, "hybrid_override_pattern": "M*E*", "dtype": "float16",
      "limit": [0.0, Infinity, -Infinity, NaN], "name": "to \"Infinity", "sliding_window": null, "max_position_embeddings": 3000)",
                 {.tensor_parallel = 8, .page_size = 2048});
  REQUIRE(model.layers.size() == 1);
  const Layer& layer = model.layers[0];
  CHECK(layer.count == 2);
  CHECK(std::pair(layer.heads_q, layer.heads_kv) == std::pair(4, 1));
  CHECK(to_string(layer.problem) ==
        "dtype=fp16,head_dim=128,head_dim_v=128,kv=paged,page_size=2048,causal=1");
  std::set<int> query_lengths;
  const Workload workload = workload_of(model);
  for (const WorkItem& item : workload.items()) {
    query_lengths.insert(item.shape.seqlen_q);
    CHECK(item.shape.seqlen_kv <= 3000);
  }
  CHECK((query_lengths.contains(1) && query_lengths.contains(2048)));
}

TEST_CASE("a model's shapes have ragged and mixed steps, which are the same each time") {
  const Model model = model_from(kSizes + R"("head_dim": 128)");
  const Workload workload = workload_of(model);
  CHECK(workload.items() == workload_of(model).items());
  std::set<std::pair<bool, bool>> kinds;  // Whether a step has a decode, and a prompt.
  for (const WorkItem& item : workload.items()) {
    if (!item.shape.is_mixed()) continue;
    kinds.emplace(std::ranges::count(item.shape.mix, 1, &Lengths::q) > 0, item.shape.seqlen_q > 1);
    for (const Lengths& lengths : item.shape.mix) CHECK(lengths.q <= lengths.kv);
  }
  CHECK(kinds.size() == 3);
}

TEST_CASE("nested configs give each kind of layer its own geometry") {
  const Model model = model_from(R"("text_config": {)" + kSizes + R"("head_dim": 256, "global_head_dim": 128,
      "num_global_key_value_heads": 1, "sliding_window": 1024, "final_logit_softcapping": 30,
      "layer_types": ["sliding_attention", "linear_attention", "full_attention", "novel_attention"]},
      "vision_config": {"num_heads": 16, "hidden_size": 1152, "depth": 27})");
  REQUIRE(model.layers.size() == 3);
  const Layer &global = model.layers[0], &local = model.layers[1], &vision = model.layers[2];
  CHECK(std::tuple(global.heads_kv, global.problem.head_dim, global.problem.window_left, global.softcap) ==
        std::tuple(1, 128, -1, 0));
  CHECK(std::tuple(local.heads_kv, local.problem.head_dim, local.problem.window_left) ==
        std::tuple(2, 256, 1023));
  CHECK(vision.problem == Problem{.head_dim = 72, .head_dim_v = 72});
  CHECK(global.unsupported.empty());
  CHECK_THAT(model.notes.at(0), Contains("unknown kind 'novel_attention'"));
}

TEST_CASE("per_layer_config changes the layers that it names") {
  const std::string keys = kSizes + R"("head_dim": 256, "sliding_window": 512, "layer_types":
      ["sliding_attention", "full_attention", "sliding_attention", "full_attention"], "per_layer_config": )";
  std::set<std::tuple<std::string, int, int>> layers;
  for (const Layer& layer : model_from(keys + R"({"01": {"head_dim": 512}, "03": {"head_dim": 512}})").layers)
    layers.emplace(layer.name, layer.count.value_or(0), layer.problem.head_dim);
  CHECK(layers == decltype(layers){{"full attention", 2, 512}, {"sliding window", 2, 256}});
  CHECK_THROWS_WITH(model_from(keys + R"({"4": {}})"), Contains("per_layer_config.4"));
}

TEST_CASE("what a config leaves in doubt is named") {
  const auto [keys, doubt] = GENERATE(table<std::string, std::string>({
      {R"("keep_window_size": 2048)", "keep_window_size is not understood"},
      {R"("cross_attention_layers": [3])", "cross_attention_layers is not understood"},
      {R"("full_attention_interval": 2, "sliding_window": 128)", "which layers its window is for"},
      {R"("layer_types": ["full_attention"])", "has 4 layers, but gives the kinds of 1"},
      {R"("architectures": ["NovelModel"])", "taken for a causal decoder"},
      {R"("attn_type": "bi")", "attn_type is bi"},
      {R"("model_type": "gpt_oss", "sliding_window": 128)", "both kinds are listed"},
  }));
  const std::string sizes = kSizes + R"("head_dim": 64, "dtype": "bfloat16")";
  CHECK(model_from(sizes).notes.empty());
  CHECK_THAT(model_from(sizes + ", " + keys).notes.at(0), Contains(doubt));
  CHECK_THROWS_WITH(model_from(sizes + R"(, "model_type": "bert")"), Contains("not a decoder-only model"));
}

TEST_CASE("latent attention has one geometry for prefill and another for decode") {
  const std::string keys = kSizes + R"("head_dim": 64, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
                                       "qk_rope_head_dim": 64, "v_head_dim": 128)";
  const Model vectorized = model_from(keys, {.kv_layout = PageLayout::kVectorized});
  CHECK((vectorized.layers.at(0).unsupported.empty() && !vectorized.layers.at(1).unsupported.empty()));
  const Model model = model_from(keys);
  const auto sizes = [](const Layer& one) {
    return std::tuple(one.heads_kv, one.problem.head_dim, one.problem.head_dim_v);
  };
  CHECK(sizes(model.layers.at(0)) == std::tuple(32, 192, 128));
  CHECK(sizes(model.layers.at(1)) == std::tuple(1, 576, 512));
  CHECK((!model.layers[0].problem.v_in_k && model.layers[1].problem.v_in_k));
}

TEST_CASE("a config's masks and score changes become its layer's problem") {
  const auto [keys, features] = GENERATE(table<std::string, std::string>({
      {R"("model_type": "gpt_oss")", "sinks=1"},
      {R"("attn_logit_softcapping": 50.0)", "softcap=1"},
      {R"("sliding_window": 128)", "window_left=127"},
      {R"("block_types": ["attention"], "attention_window_size": 64)", "window_left=63"},
      {R"("attention_layers": ["local"], "window_size": 256)", "window_left=255"},
      {R"("sliding_window": 9, "use_sliding_window": false)", ""},
      {R"("attention_chunk_size": 8192)", "chunk=8192"},
      {R"("alibi": true)", "alibi=1"},
      {R"("position_embedding_type": "alibi")", "alibi=1"},
      {R"("model_type": "baichuan", "hidden_size": 5120)", "alibi=1"},
      {R"("max_attn_value": 30.0)", "softcap=1"},
      {R"("window_length": 64, "num_sink_tokens": 4)", "window_left=63,sink_tokens=4"},
  }));
  const Workload workload = workload_of(model_from(kSizes + R"("head_dim": 128, )" + keys));
  CHECK(workload.items().at(0).problem == parse_problem("kv=paged,page_size=16,causal=1," + features));
}

TEST_CASE("each spelling of a hybrid model's rule counts its attention layers") {
  const auto [keys, count] = GENERATE(table<std::string, int>({
      {R"("full_attention_interval": 4)", 1},
      {R"("attn_layer_period": 3, "attn_layer_offset": 0)", 2},
      {R"("attn_type_list": [0, 1, 1, 1])", 3},
      {R"("attn_layer_indices": [2])", 1},
      {R"("block_types": ["attention", "recurrent", "recurrent"])", 2},
      {R"("linear_attn_config": {"full_attn_layers": [2, 4]})", 2},
      {R"("attention_chunk_size": 64, "no_rope_layers": [1, 1, 1, 0])", 1},
  }));
  const Layer layer = model_from(kSizes + R"("head_dim": 128, )" + keys).layers.back();
  CHECK(layer.name == "full attention");
  CHECK(layer.count == count);
}

TEST_CASE("the cache's type and layout apply to the paged layers only") {
  const Model model =
      model_from(kSizes + R"("head_dim": 128, "vision_config": {"num_heads": 16, "hidden_size": 1152})",
                 {.kv_dtype = DataType::kE4m3fnuz, .kv_layout = PageLayout::kVectorized});
  CHECK(model.layers.at(0).problem ==
        parse_problem("kv=paged,page_size=16,causal=1,cache=e4m3fnuz,layout=vectorized"));
  CHECK(model.layers.at(0).unsupported.empty());
  CHECK(model.layers.at(1).problem == Problem{.head_dim = 72, .head_dim_v = 72});
}

TEST_CASE("a layer that the kernels cannot serve is named, and is not tuned as something else") {
  const auto [keys, reason] = GENERATE(table<std::string, std::string>({
      {R"("head_dim": 64, "index_topk": 512)", "sparse"},
      {R"("head_dim": 64, "blocksparse_block_size": 64)", "sparse"},
      {R"("head_dim": 100)", "multiples of 8"},
  }));
  const Workload workload = workload_of(model_from(kSizes + keys));
  CHECK(workload.items().empty());
  CHECK_THAT(workload.notes.back(), Contains(reason));
}

TEST_CASE("a config that lacks a size, or whose heads do not divide, is refused") {
  CHECK_THROWS_WITH(model_from(R"("text_config": {"hidden_size": 2560})"),
                    Contains("text_config.num_attention_heads is missing"));
  CHECK_THROWS_WITH(model_from(kSizes + R"("hidden_size": 1000)"),
                    Contains("does not divide among 32 heads"));
  CHECK_THROWS_WITH(model_from(kSizes + R"("head_dim": "big")"), Contains("head_dim must be a number"));
  CHECK_THROWS_WITH(model_from(kSizes + R"("head_dim": 64)", {.tensor_parallel = 3}),
                    Contains("among 3 ranks"));
}

// "49 of 64/8 x 128" for each layer, with the window's left side after a '<'.
std::string summary_of(const Model& model) {
  std::string summary;
  for (const Layer& layer : model.layers) {
    summary += (summary.empty() ? "" : ", ") + (layer.count ? std::to_string(*layer.count) : "some") +
               " of " + std::to_string(layer.heads_q) + "/" + std::to_string(layer.heads_kv) + " x " +
               std::to_string(layer.problem.head_dim);
    if (layer.problem.window_left != kUnbounded) summary += " < " + std::to_string(layer.problem.window_left);
  }
  return summary;
}

std::string repeated(const std::string& entry, int times) {
  std::string entries = entry;
  for (int count = 1; count < times; ++count) entries += ", " + entry;
  return entries;
}

// Every size but the number of query heads is left to a fallback.
const std::string kBare =
    R"("dtype": "bfloat16", "num_attention_heads": 32, "hidden_size": 2048, "num_hidden_layers": 4, )";

TEST_CASE("block_configs give each layer's KV heads, and drop the layers that do not attend") {
  const Model model = model_from(
      R"("dtype": "bfloat16", "num_attention_heads": 64, "hidden_size": 8192, "num_hidden_layers": 80,
         "num_key_value_heads": null, "block_configs": [)" +
      repeated(R"({"attention": {"n_heads_in_group": 8, "no_op": false}, "ffn": {"no_op": true}})", 49) +
      ", " + repeated(R"({"attention": {"no_op": true}})", 31) + "]");
  CHECK(summary_of(model) == "49 of 64/8 x 128");
  CHECK(model.notes.empty());
  CHECK(workload_of(model).items().at(0).weight == 49);
}

TEST_CASE("each spelling of the heads, and of layers that differ, is read with no note") {
  const auto [keys, summary] = GENERATE(table<std::string, std::string>({
      {R"("num_attention_groups": 8)", "4 of 32/8 x 64"},
      {R"("num_query_groups": 8)", "4 of 32/8 x 64"},
      {R"("n_kv_heads": 8)", "4 of 32/8 x 64"},
      {R"("attn_config": {"kv_n_heads": 8, "sliding_window_size": -1})", "4 of 32/8 x 64"},
      {R"("attn_config": {"attn_type": "multiquery_attention"})", "4 of 32/1 x 64"},
      {R"("multi_query_attention": true)", "4 of 32/1 x 64"},
      {R"("multi_query_attention": true, "multi_query_group_num": 2)", "4 of 32/2 x 64"},
      {R"("multi_query_attention": false, "multi_query_group_num": 1)", "4 of 32/32 x 64"},
      {R"("hidden_size_per_head": 128)", "4 of 32/32 x 128"},
      {R"("kv_channels": 64, "attention_head_dim": 128)", "4 of 32/32 x 128"},
      {R"("model_type": "gemma", "num_key_value_heads": 8)", "4 of 32/8 x 256"},
      {R"("num_key_value_heads": 8, "num_global_key_value_heads": 2, "attention_k_eq_v": false)",
       "4 of 32/8 x 64"},
      {R"("num_key_value_heads_per_layer": [4, 2, 2, 4])", "2 of 32/4 x 64, 2 of 32/2 x 64"},
      {R"("num_kv_heads": [4, 4, 4, 8])", "3 of 32/4 x 64, 1 of 32/8 x 64"},
      {R"("num_attention_heads_per_layer": [48, 64, 64, 64], "num_key_value_heads": 8, "head_dim": 128)",
       "1 of 48/8 x 128, 3 of 64/8 x 128"},
      {R"("sliding_window": [null, 512, 512, 128])",
       "1 of 32/32 x 64, 2 of 32/32 x 64 < 511, 1 of 32/32 x 64 < 127"},
      {R"("sliding_window": 512, "sliding_window_pattern": "LLLG")",
       "1 of 32/32 x 64, 3 of 32/32 x 64 < 511"},
      {R"("sliding_window": 512, "global_attn_every_n_layers": 4)", "1 of 32/32 x 64, 3 of 32/32 x 64 < 511"},
      {R"("sliding_window": 512, "max_window_layers": 2, "model_type": "qwen2", "num_key_value_heads": 8)",
       "4 of 32/8 x 64"},
      {R"("sliding_window": 512, "max_window_layers": 2, "model_type": "qwen3_moe", "use_sliding_window": true,
          "num_key_value_heads": 8)",
       "4 of 32/8 x 64 < 511"},
      {R"("sliding_window": 512, "local_layer_ids": [0], "swa_num_attention_heads": 16, "head_dim": 64)",
       "3 of 32/32 x 64, 1 of 16/16 x 64 < 511"},
      {R"("sliding_window": 512, "num_attention_groups": 8, "head_dim": 64, "num_nextn_predict_layers": 1,
          "layer_types": ["full_attention", "sliding_attention", "sliding_attention", "mamba", "full_attention"],
          "attention_other_setting": {"num_attention_heads": 48, "num_attention_groups": 4})",
       "1 of 32/8 x 64, 2 of 48/4 x 64 < 511"},
      {R"("full_attn_idxs": [1, 3])", "2 of 32/32 x 64"},
      {R"("layer_group_size": 4)", "1 of 32/32 x 64"},
      {R"("layers_block_type": ["mamba", "hybrid", "mamba", "mamba"])", "1 of 32/32 x 64"},
      {R"("per_layer_config": {"2": {"num_key_value_heads": 4}})", "3 of 32/32 x 64, 1 of 32/4 x 64"},
      {R"("block_configs": [{"attention": {"n_heads_in_group": 4, "window_length": 64}},
          {"attention": {"n_heads_in_group": 4, "replace_with_linear": true}}, {"block_type": "mamba"},
          {"attention": {"num_key_value_heads": 2}}])",
       "1 of 32/2 x 64, 1 of 32/8 x 64 < 63"},
  }));
  CAPTURE(keys);
  const Model model = model_from(kBare + keys);
  CHECK(summary_of(model) == summary);
  CAPTURE(model.notes);
  CHECK(model.notes.empty());
}

TEST_CASE("a model's code may say how many attention layers its depth means") {
  CHECK(summary_of(model_from(R"("model_type": "longcat_flash", "num_layers": 3, "num_attention_heads": 8,
                                 "head_dim": 64)")) == "6 of 8/8 x 64");
  CHECK_THAT(model_from(kBare + R"("model_type": "bamba", "attn_layer_indices": null)").notes.at(0),
             Contains("no layer of the decoder"));
}

TEST_CASE("Zamba counts its period from its fourth layer, and its heads are twice as wide") {
  const Model model = model_from(R"("model_type": "zamba", "num_hidden_layers": 76, "attn_layer_period": 6,
      "attn_layer_offset": 4, "num_attention_heads": 8, "num_key_value_heads": 8, "hidden_size": 256)");
  CHECK(summary_of(model) == "13 of 8/8 x 64");
}

TEST_CASE("a list of windows that is shorter than the model repeats") {
  const std::string keys = R"("dim": 512, "n_layers": 36, "n_heads": 8, "n_kv_heads": 2, "sliding_window": )";
  CHECK(summary_of(model_from(keys + "[null, 32768, 32768, 32768]")) ==
        "9 of 8/2 x 64, 27 of 8/2 x 64 < 32767");
  CHECK_THROWS_WITH(model_from(keys + "[]"), Contains("sliding_window must be a number, or a list"));
}

const std::string kDeep =
    R"("dtype": "bfloat16", "num_attention_heads": 32, "hidden_size": 2048, "num_hidden_layers": 32, )";

TEST_CASE("a key that is left out has the default of the model's class") {
  const std::string grouped = R"(, "num_key_value_heads": 4)";
  const auto [family, keys, summary] = GENERATE_COPY(table<std::string, std::string, std::string>({
      {"falcon", "", "32 of 32/1 x 64"},
      {"falcon", R"(, "multi_query": false)", "32 of 32/32 x 64"},
      {"falcon", R"(, "multi_query": 0)", "32 of 32/32 x 64"},
      {"gpt_bigcode", "", "32 of 32/1 x 64"},
      {"llama", "", "32 of 32/32 x 64"},
      {"mistral", "", "32 of 32/8 x 64 < 4095"},
      {"mistral", R"(, "sliding_window": null, "num_key_value_heads": null)", "32 of 32/32 x 64"},
      {"mistral", R"(, "sliding_window": null, "n_kv_heads": 2)", "32 of 32/2 x 64"},
      {"qwen3", grouped, "32 of 32/4 x 128"},
      {"qwen3_moe", grouped, "32 of 32/4 x 64"},
      {"qwen3_next", grouped, "8 of 32/4 x 256"},
      {"jamba", "", "4 of 32/8 x 64"},
      {"jamba", R"(, "attn_layer_period": 16)", "2 of 32/8 x 64"},
      {"qwen2", grouped + R"(, "use_sliding_window": true, "sliding_window": 512)",
       "28 of 32/4 x 64, 4 of 32/4 x 64 < 511"},
  }));
  CAPTURE(family, keys);
  const Model model = model_from(kDeep + R"("model_type": ")" + family + '"' + keys);
  CHECK(summary_of(model) == summary);
  CAPTURE(model.notes);
  CHECK(model.notes.empty());
}

TEST_CASE("a nested config with no model_type has the defaults of the outer one's family") {
  CHECK(summary_of(model_from(R"("model_type": "qwen3_5", "text_config": {)" + kDeep +
                              R"("n_kv_heads": 4})")) == "8 of 32/4 x 256");
}

TEST_CASE("a key that is left to a default that attune does not know is named") {
  const auto [keys, name] = GENERATE(table<std::string, std::string>({
      {R"("model_type": "novel")", "num_key_value_heads"},
      {R"("model_type": "glm4", "num_key_value_heads": 2)", "head_dim"},
      {R"("model_type": "olmo3", "num_key_value_heads": 2)", "sliding_window"},
      {R"("model_type": "minimax", "num_key_value_heads": 2)", "layer_types"},
      {R"("model_type": "novel", "num_key_value_heads": 32, "kv_lora_rank": 512, "qk_nope_head_dim": 128,
          "qk_rope_head_dim": 64)",
       "v_head_dim"},
  }));
  const std::vector<std::string> notes = model_from(kDeep + keys).notes;
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0], Contains(name + " is missing"));
}

TEST_CASE("each way to spell what changes attention is named where it is not read") {
  const auto [keys, name] = GENERATE(table<std::string, std::string>({
      {R"("dense_attention_every_n_layers": 2)", "dense_attention_every_n_layers"},
      {R"("attn_layer_index": [1, 3])", "attn_layer_index"},
      {R"("global_attention_layer_index": [0], "sliding_window": 64)", "global_attention_layer_index"},
      {R"("sink_token_count": 4)", "sink_token_count"},
      {R"("causal": false)", "causal"},
      {R"("use_causal_mask": 0)", "use_causal_mask"},
      {R"("enable_swa": false, "sliding_window": 64)", "enable_swa"},
      {R"("attention_type": "multi_query")", "attention_type"},
      {R"("attn_type": "grouped_query_attention")", "attn_type"},
      {R"("n_kvheads": 8)", "n_kvheads"},
      {R"("numKVHeads": 8)", "numKVHeads"},
      {R"("model_type": "mixtral", "gqa_groups": 4)", "gqa_groups"},
      {R"("d_qk": 32)", "d_qk"},
      {R"("bidirectional": true)", "bidirectional"},
      {R"("attn_config": {"prefix_lm": true})", "attn_config.prefix_lm"},
      {R"("moba_topk": 3)", "moba_topk"},
      {R"("sparse_topk": 16)", "sparse_topk"},
      {R"("attn_chunk_size": 64)", "attn_chunk_size"},
      {R"("attn_logit_softcap": 50.0)", "attn_logit_softcap"},
      {R"("attention_logit_cap": 30)", "attention_logit_cap"},
      {R"("alibi_max_bias": 8)", "alibi_max_bias"},
      {R"("positional_embedding": "alibi")", "positional_embedding"},
      {R"("position_embedding_type": "relative_key")", "position_embedding_type"},
  }));
  CAPTURE(keys);
  const std::vector<std::string> notes = model_from(kBare + keys).notes;
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0], Contains("the key " + name + " is not understood"));
}

TEST_CASE("a config's notes stay few however its layers differ") {
  std::string entries = "1003";
  for (int number = 2; number <= 4096; ++number) entries += ", " + std::to_string(2 * number + 1001);
  const std::string key = GENERATE(R"("head_dim")", R"("head_dim": 64, "layer_types")");
  const Workload workload = workload_of(
      model_from(R"("num_attention_heads": 8, "num_hidden_layers": 4096, )" + key + ": [" + entries + "]"));
  CHECK(workload.notes.size() < 30);
  CHECK(std::ranges::any_of(workload.notes,
                            [](const std::string& note) { return note.ends_with("not named"); }));
}

TEST_CASE("an unread key is named with the fallback that it may contradict") {
  const auto [keys, name, fallback] = GENERATE(table<std::string, std::string, std::string>({
      {R"("kv_head_count": 8)", "kv_head_count", "as many KV heads as query heads"},
      {R"("gqa_groups": 8)", "gqa_groups", "as many KV heads as query heads"},
      {R"("numKeyValueHeads": 8)", "numKeyValueHeads", "as many KV heads as query heads"},
      {R"("use_mqa": true)", "use_mqa", "as many KV heads as query heads"},
      {R"("stages": [{"mixer": {"kv_heads": 8}}, {"mixer": {"kv_heads": 4}}])", "stages[].mixer", "layers"},
      {R"("attention": {"kv_heads": 8})", "attention.kv_heads", "as many KV heads as query heads"},
      {R"("size_per_head": 128)", "size_per_head", "head size is inferred"},
      {R"("attn_dim": 4096)", "attn_dim", "head size is inferred"},
      {R"("softmax_layer_ids": [3])", "softmax_layer_ids", "all layers are taken to be alike"},
      {R"("attention_interval": 2)", "attention_interval", "all layers are taken to be alike"},
      {R"("num_key_value_heads": 8, "head_dim": 64, "odd_layer_heads": 16)", "odd_layer_heads",
       "other than listed"},
      {R"("num_key_value_heads": 8, "per_layer_config": {"1": {"skip": ["attention"]}})",
       "per_layer_config.1.skip", "other than listed"},
  }));
  const std::vector<std::string> notes = model_from(kBare + keys).notes;
  REQUIRE(notes.size() == 1);
  CHECK_THAT(notes[0], Contains("the key " + name + " is not understood") && Contains(fallback));
}

TEST_CASE("keys that only resemble attention's get no note") {
  CHECK(model_from(kBare + R"("mamba_n_heads": 128, "linear_key_head_dim": 128, "lm_head_bias": true,
      "attention_dropout": 0.1, "attention_bias": true, "mlp_only_layers": [0], "qk_layernorm": true,
      "causal": true, "bidirectional": false, "use_swa": false, "first_k_dense_replace": 3, "index_n_heads": 64,
      "final_logit_softcapping": 30, "logits_soft_cap": 30, "chunk_size": 128, "decoder_sparse_step": 1,
      "attn_config": {"alibi": false, "alibi_bias_max": 8, "attn_type": "multihead_attention"},
      "position_embedding_type": "rope", "_name_or_path": "sliding-gqa", "sliding_window": null,
      "quantization_config": {"group_size": 128, "kv_cache_scheme": {"head_dim": 64}})")
            .notes.empty());
}

TEST_CASE("a nested config's missing KV heads, and a tower that is not read, are named") {
  const Model model = model_from(R"("text_config": {)" + kBare + R"("head_dim": 64},
                                    "speech_encoder": {"num_attention_heads": 8})");
  CHECK_THAT(model.notes.at(0), Contains("text_config.num_key_value_heads is missing"));
  CHECK_THAT(model.notes.at(1), Contains("speech_encoder is left out"));
}

TEST_CASE("a window without a causal mask reaches to both sides") {
  const auto [key, reach] = GENERATE(table<std::string, int>(
      {{R"("use_bidirectional_attention": true)", 256}, {R"("is_causal": false)", 512}}));
  const Problem problem = model_from(kBare + R"("sliding_window": 512, )" + key).layers.at(0).problem;
  CHECK(std::tuple(problem.causal, problem.window_left, problem.window_right) ==
        std::tuple(false, reach, reach));
}

TEST_CASE("where the kinds name the sparse layers, the others are tuned") {
  const Model model = model_from(kBare + R"("index_topk": 512, "sliding_window": 64, "layer_types":
      ["indexed_attention", "sliding_attention", "sliding_attention", "sliding_attention"])");
  CHECK(summary_of(model) == "3 of 32/32 x 64 < 63, 1 of 32/32 x 64");
  CHECK((model.layers.at(0).unsupported.empty() && !model.layers.at(1).unsupported.empty()));
}

TEST_CASE("a config that contradicts itself or is past a limit is refused") {
  const std::string heads = R"("num_attention_heads": 32, "head_dim": 64, )";
  const auto [keys, message] = GENERATE_COPY(table<std::string, std::string>({
      {kBare + R"("block_configs": [{}])", "block_configs has 1 entries, for 4 layers"},
      {heads + R"("block_configs": [{"attention": {"n_heads_in_group": 5}}])",
       "block_configs[0].attention.n_heads_in_group is 5, which does not divide 32 heads"},
      {kBare + R"("num_kv_heads": [4, 4])",
       "num_kv_heads must be a number, or a list with one for each layer"},
      {heads + R"("num_hidden_layers": 1000000000)",
       "num_hidden_layers must be a whole number from 1 to 4096"},
      {heads + R"("layer_types": [)" + repeated("0", 4097) + "]", "layer_types is over the limit of 4096"},
      {heads + R"("hybrid_override_pattern": ")" + std::string(4097, '*') + '"', "over the limit of 4096"},
      {heads + R"("x": [)" + repeated("[" + repeated("0", 1000) + "]", 300) + "]", "limit of 262144 values"},
      {heads + R"("head_dim": 128)", "gives the key \"head_dim\" twice"},
  }));
  CHECK_THROWS_WITH(model_from(keys), Contains(message));
}

TEST_CASE("a long table that says nothing of attention does not count against the limits") {
  const std::string weights = repeated(R"({"bits": 4, "group_size": 64})", 100000);
  CHECK(summary_of(model_from(kBare + R"("quantization_config": {"weights": [)" + weights +
                              R"(]}, "num_key_value_heads": 8)")) == "4 of 32/8 x 64");
}

}  // namespace
}  // namespace attune
