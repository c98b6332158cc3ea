#include "tuner/workload/workload.h"

#include <catch2/catch.hpp>

#include <set>

#include "tests/scratch_folder.h"
#include "tuner/workload/model.h"

namespace attune {
namespace {

using Catch::Contains;

const std::string kHeader = "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim";
constexpr Problem kPaged{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};

Workload workload_from(const std::string& text, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  return read_workload(folder.write("w", text), deployment);
}

Model model_from(const std::string& keys, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  folder.write("config.json", "{" + keys + "}");
  return read_model(folder.path(), deployment);
}

// Each character of `text` is a code point below 256.
std::string utf16(const std::string& text, bool big_endian = false) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (char character : text)
    bytes += big_endian ? std::string{'\0', character} : std::string{character, '\0'};
  return bytes;
}

TEST_CASE("a workload file as people save it reads like a clean one") {
  const std::string text = GENERATE(
      kHeader + ",weight\n8,32,8,1,4096,128,0.5\n",
      "\xEF\xBB\xBF" + kHeader + ",weight\r\n\r\n8,32,8,1,4096,128,0.5\r\n,,,,,,\r\n",
      "Shapes, from \"the last run\n\nBatch;Heads Q;HEADS_KV;seqlen-q;seqlenKv; head_dim "
      ";Weight;\n8;32;8;1;4096,0;128;0,5;",
      "# " + kHeader + ",weight\n8e+00,3.2e+01,8,1,4.096e+03,128,5e-01\n",
      utf16("batch\theads_q\theads_kv\tseqlen_q\tseqlen_kv\thead_dim\tweight\r8\t32\t8\t1\t4096\t128\t.5\r"),
      "note,weight," + kHeader +
          ",causal,dtype\n\"a, \"\"b\"\"\nc\",0.5,\"8\",32,8,1,4096.0,128,TRUE,BFloat16\n# done\n",
      kHeader + ",weight,page_size\n8,32,8,1,4096,128,0.25,\n" + kHeader +
          ",weight,page_size\n8,32,8,1,4096,128,0.25,16\n",
      std::string(
          R"({"shapes": [{"batch": 8, "heads_q": 32, "heads_kv": 8, "seqlen_q": 1, "seqlen_kv": 4096.0,
                      "head_dim": "128", "weight": 0.5, "causal": true, "dtype": null, "window_left": -1}]})"));
  CAPTURE(text);
  CHECK(workload_from(text).items() == std::vector<WorkItem>{{kPaged, {8, 32, 8, 1, 4096}, 0.5}});
}

TEST_CASE("a workload file's encoding and stray quotes change no row") {
  const std::string rows = "1,32,8,1,9,128\n2,32,8,1,9,128\n";
  const std::string accented =
      "R\xE9sum\xE9\n" + kHeader + ",note\n1,32,8,1,9,128,caf\xE9\n2,32,8,1,9,128,\xE0";
  const auto noted = [](const std::string& note) {
    return "note," + kHeader + ",problem\n" + note + ",1,32,8,1,9,128,\n" + note +
           ",2,32,8,1,9,128,\"kv=paged,page_size=16,causal=1\"\n";
  };
  const std::string text = GENERATE_COPY(
      as<std::string>{},
      accented,  // Windows-1252
      utf16(accented), utf16(accented, /*big_endian=*/true),
      utf16(kHeader + "\n" + rows) + "\n",  // A last newline of one byte
      utf16("") + std::string("\x3D\xD8") + utf16("\n" + kHeader + "\n" + rows).substr(2),  // Half an emoji
      kHeader + "\n1,32,8,1,9\xA0,128\n2,32,8,1,\xC2\xA0 9,128\n",                          // No-break spaces
      "\"Shapes of the last run\n" + kHeader + "\n" + rows, "\"Qwen\" shapes\n" + kHeader + "\n" + rows,
      noted("5\" disk"), noted("\"big, slow\" batch"), noted("the \"big\""), noted(" \"a,b\" "));
  CAPTURE(text);
  CHECK(workload_from(text).items() == workload_from(kHeader + "\n" + rows).items());
}

TEST_CASE("a config reads the same in UTF-16, and after a byte order mark") {
  const std::string config = R"({"num_attention_heads": 8, "num_hidden_layers": 1, "head_dim": 64})";
  const ScratchFolder folder;
  folder.write("config.json",
               GENERATE_COPY(as<std::string>{}, utf16(config), utf16(config, true), "\xEF\xBB\xBF" + config));
  CHECK(read_model(folder.path(), {}).layers.at(0).problem.head_dim == 64);
}

TEST_CASE("a workload file's fault is named with its line") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "no header line"},
      {kHeader + "\n", "has no shapes"},
      {"title\nbatch,heads_q,heads_kv,seqlen_q,seqlen_kv\n", "w:2: head_dim is missing"},
      {kHeader + ",Batch\n", "w:1: batch is given twice"},
      {kHeader + "\n\n1,32,5,1,9,128\n", "w:3: 32 query heads do not divide among 5"},
      {kHeader + "\n1,32,8,1,4k,128\n", "w:2: seqlen_kv must be a number, not '4k'"},
      {kHeader + "\n1,32,8,1,4.5,128\n", "w:2: seqlen_kv must be a whole number, not '4.5'"},
      {"note," + kHeader + "\r\n\"a\r\nb\",1,32,8,1,9,128\r\n\r\n5\",0,32,8,1,9,128", "w:5: "},
      {kHeader + "\n\"1,32,8,1,9,128\n", "w:2: batch must be a number, not '\"1'"},
      {kHeader + ",window_left\n1,32,8,1,9,128,\x96"
                 "1\n",
       "w:2: window_left must be a number, not '%x961'"},
      {utf16(kHeader).substr(2), "is not text"},
      {kHeader + "\n#DIV/0!,32,8,1,9,128\n", "w:2: batch must be a number"},
      {kHeader + "\n1,32,8,1,16.000,128\n",
       "w:2: seqlen_kv is '16.000', which may be a fraction or thousands"},
      {kHeader + "\n1,32,8,1,4,096,128\n", "w:2: the row has 7 cells, and the header 6"},
      {kHeader + "\n1,32,8,1,,128\n", "w:2: seqlen_kv has no value"},
      {kHeader + "\n0,32,8,1,9,128\n", "must be at least 1"},
      {kHeader + "\n60000,32,8,1,900000,128\n", "GiB of tensors, and the limit is 64"},
      {kHeader + ",weight\n1,32,8,1,9,128,nan\n", "weight must be above 0"},
      {kHeader + ",softcap\n1,32,8,1,9,128,-50\n", "softcap must be positive"},
      {kHeader + ",window\n1,32,8,1,9,128,128\n", "window is written LEFT,RIGHT"},
      {kHeader + ",window_left,sliding_window\n1,32,8,1,9,128,7,8\n", "give only one of window"},
      {kHeader + ",kv_dtype\n1,32,8,1,9,128,fp8\n", "kv_dtype must be one of"},
      {kHeader + ",kv_dtype\n1,32,8,1,9,128,fp16\n", "K and V cannot be fp16 under bf16 queries"},
      {"[{\"batch\": 1}]", "shape 1: heads_q is missing"},
      {R"([{"batch": 1, "heads_q": 1, "heads_kv": 1, "seqlen_q": 1, "seqlen_kv": 1, "head_dim": 64, "weight": NaN}])",
       "weight must be"},
      {"[\n{\"batch\": 1,,}]", "line 2"},
      {std::string(1000, '['), "nested too deeply"},
      {std::string("PK\3\4\0", 5), "is not text"},
  }));
  CHECK_THROWS_WITH(workload_from(text), Contains(message));
}

TEST_CASE("every feature has a column, and a problem's name stands for them all") {
  const auto [columns, cells, keys] = GENERATE(table<std::string, std::string, std::string>({
      {"sliding_window,sinks,softcap", "128,yes,50.0", "window_left=127,sinks=1,softcap=1"},
      {"window,sink_tokens,corner", "\"9,0\",4,top-left", "window_left=9,sink_tokens=4,corner=top-left"},
      {"chunk,key_mask,tree_mask,alibi,bias", "64,1,1,1,float32",
       "chunk=64,key_mask=1,tree_mask=1,alibi=1,bias=fp32"},
      {"kv_dtype,kv_layout,bias", "e4m3fnuz,vllm-classic,bf16",
       "cache=e4m3fnuz,layout=vectorized,bias=16-bit"},
      {"dtype,kv_dtype,v_in_k,head_dim_v", "e4m3fn,e4m3fn,1,64", "dtype=e4m3fn,v_in_k=1,head_dim_v=64"},
      {"softcap,sinks,alibi,bias,window,kv_layout", "0,0,no,0,-1,hnd", ""},
  }));
  const Problem expected = parse_problem("kv=paged,page_size=16,causal=1," + keys);
  const auto problem_of = [](const std::string& names, const std::string& values) {
    return workload_from(kHeader + "," + names + "\n1,32,8,1,9,128," + values + "\n").items().at(0).problem;
  };
  CHECK(problem_of(columns, cells) == expected);
  CHECK(problem_of("problem", '"' + to_string(expected) + '"') == expected);
  CHECK(problem_of("window_left,window_right", "3,5") ==
        parse_problem("kv=paged,page_size=16,window_left=3,window_right=5"));
}

TEST_CASE("a workload past a limit is refused") {
  CHECK_THROWS_WITH(read_workload("/dev/zero", {}), Contains("over the limit of 16 MiB"));
  Workload workload;
  for (int keys = 1; keys <= 4096; ++keys) workload.add({kPaged, {1, 1, 1, 1, keys}});
  CHECK_THROWS_WITH(workload.add({kPaged, {2, 1, 1, 1, 1}}), Contains("at most 4096 distinct shapes"));
}

TEST_CASE("flags fill in what a workload's rows leave out, and an unknown column is named") {
  const Workload workload =
      workload_from(kHeader + ",page_size,casual\n1,32,2,1,9,128,0,0\n1,32,2,1,9,128,,0\n",
                    {.tensor_parallel = 4, .page_size = 544});
  CHECK(workload.items().at(0) == WorkItem{{.causal = true}, {1, 8, 1, 1, 9}});
  CHECK(workload.items().at(1).problem.page_size == 544);
  CHECK_THAT(workload.notes.at(0), Contains("'casual' is unknown"));
}

TEST_CASE("a flag that a workload's rows override is named") {
  const auto [flag, deployment] = GENERATE(table<std::string, Deployment>({
      {"--page-size", {.page_size = 64}},
      {"--dtype", {.dtype = DataType::kFp16}},
      {"--kv-dtype", {.kv_dtype = DataType::kE4m3fn}},
      {"--kv-layout", {.kv_layout = PageLayout::kVectorized}},
      {"--numerics", {.numerics = Numerics::kInvariant}},
  }));
  const std::string plain = kHeader + ",problem\n1,32,8,1,9,128,\n", named = "2,32,8,1,9,128,kv=paged\n";
  CHECK(workload_from(plain, deployment).notes.empty());
  CHECK(workload_from(plain + named).notes.empty());
  CHECK_THAT(workload_from(plain + named, deployment).notes.at(0),
             Contains(flag + " does not apply to 1 of the 2"));
}

TEST_CASE("V's head size follows head_dim unless a row gives it another") {
  const auto [cells, head_dim_v] =
      GENERATE(table<std::string, int>({{"64,,", 64},
                                        {"64,,causal=1", 64},
                                        {"64,32,causal=1", 32},
                                        {"192,,\"head_dim=192,head_dim_v=128\"", 128}}));
  CHECK(
      workload_from(kHeader + ",head_dim_v,problem\n1,32,8,1,9," + cells).items().at(0).problem.head_dim_v ==
      head_dim_v);
}

TEST_CASE("shards cover each shape once, counted from 0 or from 1") {
  Workload all;
  for (int batch = 1; batch <= 10; ++batch) all.add({kPaged, {batch}});
  const int first = GENERATE(0, 1);
  Workload joined;
  for (int index = first; index < first + 3; ++index) {
    const Workload part = all.shard(std::to_string(index) + "/3");
    CHECK(part.items().size() >= 3);
    for (const WorkItem& item : part.items()) joined.add(item);
  }
  CHECK(joined.items() == all.items());
  for (const char* bad : {"4/3", "1/0", "-1/3", "2", "a/b"}) CHECK_THROWS_AS(all.shard(bad), InputError);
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
      {R"("architectures": ["NovelModel"])", "taken for a causal decoder"},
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

}  // namespace
}  // namespace attune
