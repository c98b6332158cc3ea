#include "tuner/workload/workload.h"

#include <catch2/catch.hpp>

#include "tests/scratch_folder.h"
#include "tuner/workload/model.h"
#include "tuner/workload/text_file.h"

namespace attune {
namespace {

using Catch::Contains;

const std::string kHeader = "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim";
constexpr Problem kPaged{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};

Workload workload_from(const std::string& text, const Deployment& deployment = {}) {
  const ScratchFolder folder;
  return read_workload(folder.write("w", text), deployment);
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
                      "head_dim": "128", "weight": 0.5, "causal": true, "dtype": null, "window_left": -1}]})"),
      std::string(R"([  // The "usual batch
          {"batch": 8, "heads_q": 32, "heads_kv": 8, "seqlen_q": 1, "seqlen_kv": 4096, "head_dim": 128,
           "from": {"batch": [NaN]}, "weight": 0.5,},
      ])"),
      "batch,heads_q,heads_kv, and so "
      "on\nbatch;heads_q;heads_kv;seqlen_q;seqlen_kv;head_dim;weight\n8;32;8;1;4096;128;0,5");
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
      {"{\"notes\": " + std::string(1000, '['), "nested too deeply"},
      {"[\n\n  /* NaN */ {\"weight\": NaN, oops}]", "line 3, column 29"},
      {R"([{"batch": 1, "Batch": 2}])", "shape 1: batch is given twice"},
      {R"([{"window": [7, 0]}])", "shape 1: window must be one value"},
      {R"({"layers": [{"batch": 1}], "more": {"shapes": []}})", "must hold a list of shapes"},
      {kHeader + "\n1,1,1,1073741824,1073741824,128\n", "w:2: the shape has 1024 GiB of tensors"},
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

TEST_CASE("a huge cell in a known column is refused by its start") {
  CHECK_THROWS_WITH(workload_from(kHeader + "\n1,32,8,1,9," + std::string(2 << 20, 'a')),
                    Contains("w:2: head_dim cannot be '" + std::string(60, 'a') + "...'"));
  CHECK_THROWS_WITH(workload_from(R"([{"batch": ")" + std::string(2 << 20, 'a') + R"("}])"),
                    Contains("w: shape 1: batch cannot be 'aaa"));
}

TEST_CASE("a file that is mostly invalid bytes is read whole, and its text is not much longer than it") {
  std::string bytes = kHeader + ",note\n";
  for (int row = 0; row < 8000; ++row) bytes += "1,32,8,1,9,128," + std::string(1000, '\xFF') + "\n";
  const ScratchFolder folder;
  CHECK(read_text_file(folder.write("w", bytes)).size() <= bytes.size() + (3 << 20));
  CHECK(workload_from(bytes).items() == std::vector<WorkItem>{{kPaged, {1, 32, 8, 1, 9}, 8000}});
  CHECK_THROWS_WITH(workload_from(bytes + "1,32,8,1,\x96"
                                          "9,128,"),
                    Contains("w:8002: seqlen_kv must be a number"));
}

// A log of requests may keep each prompt in a column.
TEST_CASE("a column that is not used may hold text of any length") {
  const std::string note(2 << 20, GENERATE('a', '\xE9'));
  const std::string csv = "# " + note + "\n" + kHeader + ",note\n1,32,8,1,9,128," + note;
  const std::string json = R"([{"batch": 1, "heads_q": 32, "heads_kv": 8, "seqlen_q": 1, "seqlen_kv": 9,
                                "head_dim": 128, "note": ")" +
                           note + R"("}])";
  for (const std::string& text : {csv, json})
    CHECK(workload_from(text).items() == std::vector<WorkItem>{{kPaged, {1, 32, 8, 1, 9}, 1}});
}

TEST_CASE("a file that is read in many blocks gives every row") {
  std::string text = "note," + kHeader + "\r\n";
  for (int row = 0; row < 20000; ++row) text += "\"caf\xE9,\r\n\"\"\" 5\",1,32,8,1,9,128\r\n";
  if (GENERATE(false, true)) text = utf16(text);
  CHECK(workload_from(text).items() == std::vector<WorkItem>{{kPaged, {1, 32, 8, 1, 9}, 20000}});
}

TEST_CASE("a refusal comes at the row that passes the limit, before the rest is read") {
  std::string text = "[";
  for (int keys = 1; keys <= 4097; ++keys) {
    text += R"({"batch": 1, "heads_q": 1, "heads_kv": 1, "seqlen_q": 1, "head_dim": 64, "seqlen_kv": )" +
            std::to_string(keys) + "},";
  }
  CHECK_THROWS_WITH(workload_from(text + "not JSON"), Contains("shape 4097: a workload may have at most"));
}

TEST_CASE("notes and errors stay short however much the file holds") {
  std::string names, cells, bounds;
  for (int number = 0; number < 1000; ++number) {
    names += ",c" + std::to_string(number) + std::string(100, 'x');
    cells += ",";
    bounds += std::to_string(60000 + number) + ",32,8,1,4096,128,1\n";
  }
  const std::string wide = kHeader + names + "\n1,32,8,1,9,128" + cells;
  const std::string shrunk = kHeader + ",upper_bounds\n" + bounds;
  for (const std::string& text : {wide, shrunk}) {
    const std::vector<std::string> notes = workload_from(text).notes;
    CHECK(notes.size() <= 101);
    CHECK_THAT(notes.back(), Contains("not named"));
  }
  CHECK_THROWS_WITH(workload_from(kHeader + "\n1,32,8,1,128," + std::string(100000, 'x')),
                    Contains("w:2: head_dim must be a number") && !Contains(std::string(1000, 'x')));
}

TEST_CASE("rows under a faulty header, above a sound one, are not dropped silently") {
  const Workload workload = workload_from(
      "batch,heads_q,heads_kv,seqlen_q,seqlen_k,head_dim\n1,32,8,1,9,128\n" + kHeader + "\n2,32,8,1,9,128\n");
  CHECK(workload.items().size() == 1);
  CHECK_THAT(workload.notes.at(0), Contains("line 1 lacks a required column, so nothing before line 3"));
}

TEST_CASE("a head size that no kernel has is listed with a note") {
  const std::string head_dim = GENERATE("100", "1000000000", "2147483647");
  const Workload workload =
      workload_from(kHeader + ",upper_bounds\n1,32,8,1,9," + head_dim + GENERATE(",0", ",1"));
  CHECK(workload.items().at(0).shape == Shape{1, 32, 8, 1, 9});
  CHECK_THAT(workload.notes.at(0), Contains("cannot be tuned: head sizes") && Contains(head_dim));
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

TEST_CASE("a row may give each sequence's lengths, in place of the batch and the longest") {
  const Shape step = with_lengths({.heads_q = 16, .heads_kv = 4}, {{1, 900}, {1, 900}, {64, 200}});
  const std::string text = GENERATE(
      std::string("heads_q,heads_kv,head_dim,length_mix\n32,8,128,1x900*2+64x200\n"),
      kHeader + ",Length Mix\n3,32,8,64,900,128,\"1x900 1x900 64x200\"\n",
      std::string(R"([{"heads_q": 32, "heads_kv": 8, "head_dim": 128, "length_mix": "1x900*2 + 64x200"}])"));
  CHECK(workload_from(text, {.tensor_parallel = 2}).items() == std::vector<WorkItem>{{kPaged, step, 1}});
  CHECK(workload_from("heads_q,heads_kv,head_dim,length_mix\n8,2,64,1x1000*1000+1x100000\n").items().size() ==
        1);
  CHECK_THROWS_WITH(workload_from(kHeader + ",length_mix\n2,32,8,1,9,128,1x9+4x9\n"),
                    Contains("seqlen_q is 1, but length_mix gives 4"));
}

}  // namespace
}  // namespace attune
