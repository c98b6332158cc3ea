#include <cmath>
#include <cstring>

#include "tests/cli/shell.h"
#include "tests/cli/tensors.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

using Catch::Contains;

// Each row of 64 channels holds one value.
Tensor rows_of(std::vector<int64_t> shape, const std::vector<float>& values) {
  std::vector<uint16_t> bits;
  for (float value : values) bits.insert(bits.end(), 64, encode(DataType::kBf16, value));
  shape.push_back(64);
  return tensor_of("BF16", std::move(shape), bits);
}

// Zero queries of two heads over three keys, in pages 2 and 0 of a pool with two tokens and two heads in
// each.
struct Replaying : Shell {
  void save() const { write_safetensors(*this / "in.safetensors", inputs); }

  // The first channel of each head's output.
  std::pair<float, float> heads(const std::string& flags) const {
    save();
    must(kRun + "--check " + flags);
    const Tensors outputs = read_safetensors(*this / "out.safetensors");
    REQUIRE(outputs.at("o").shape == std::vector<int64_t>{1, 2, 64});
    REQUIRE(outputs.at("lse").shape == std::vector<int64_t>{2, 1});
    std::array<uint16_t, 128> o{};
    float lse = 0;
    std::memcpy(o.data(), outputs.at("o").bytes.data(), sizeof(o));
    std::memcpy(&lse, outputs.at("lse").bytes.data(), sizeof(lse));
    CHECK(lse == Approx(std::log(3)));
    return {decode(DataType::kBf16, o[0]), decode(DataType::kBf16, o[64])};
  }

  Tensors inputs = {{"q", rows_of({1, 2}, {0, 0})},
                    {"k", rows_of({3, 2, 2}, std::vector<float>(12, 1))},
                    {"v", rows_of({3, 2, 2}, {3, 6, 9, NAN, NAN, NAN, NAN, NAN, 12, 24, 48, 96})},
                    {"cu_seqlens_q", indices({0, 1})},
                    {"seq_lens", indices({3})},
                    {"block_table", tensor_of<int32_t>("I32", {1, 3}, {2, 0, -1})}};
};

TEST_CASE_METHOD(Replaying, "run takes the layout from its flag, and never from the shape") {
  CHECK(heads("--causal") == std::pair(21.0F, 42.0F));
  CHECK(heads("--window -1,0 --kv-layout hnd --splits 4") == std::pair(13.0F, 51.0F));
}

TEST_CASE_METHOD(Replaying, "run takes packed KV") {
  inputs.erase("seq_lens");
  inputs.erase("block_table");
  inputs["k"] = inputs["v"] = rows_of({3, 2}, {1, 10, 2, 20, 3, 30});
  inputs["cu_seqlens_k"] = indices({0, 3});
  CHECK(heads("--scale 0") == std::pair(2.0F, 20.0F));
}

TEST_CASE_METHOD(Replaying, "run takes an indptr table, left padding, and an invalid id behind the window") {
  inputs.erase("seq_lens");
  inputs.erase("block_table");
  inputs["kv_indptr"] = indices({0, 3});
  inputs["kv_indices"] = indices({-1, 2, 0});
  inputs["kv_last_page_len"] = indices({1});
  CHECK(heads("--window 2,0") == std::pair(21.0F, 42.0F));
  inputs["kv_starts"] = indices({2});
  CHECK(heads("") == std::pair(21.0F, 42.0F));
}

TEST_CASE_METHOD(Replaying, "run takes dense tensors in each order") {
  const auto [layout, shape, values] = GENERATE(table<std::string, std::vector<int64_t>, std::vector<float>>({
      {"bshd", {2, 3, 2}, {1, 10, 2, 20, 3, 30, 0, 0, 0, 0, 0, 0}},
      {"bhsd", {2, 2, 3}, {1, 2, 3, 10, 20, 30, 0, 0, 0, 0, 0, 0}},
      {"sbhd", {3, 2, 2}, {1, 10, 0, 0, 2, 20, 0, 0, 3, 30, 0, 0}},
  }));
  const Tensor kv = rows_of(shape, values);
  inputs = {{"q", rows_of(shape, std::vector<float>(12))}, {"k", kv}, {"v", kv}};
  save();
  must(kRun + "--check --dense-layout " + layout);
  std::vector<float> means = values;
  for (float& value : means) value = value == 0 ? 0 : value < 10 ? 2 : 20;
  const Tensors outputs = read_safetensors(*this / "out.safetensors");
  CHECK((outputs.at("o") == rows_of(shape, means)));
  CHECK(outputs.at("lse").shape == std::vector<int64_t>{2, 2, 3});
}

TEST_CASE_METHOD(Replaying, "run takes vectorized and classic pages of plain bytes in a named dialect") {
  // Token t of head h holds 2^t * (h + 1), in all 64 channels of the one page of 32 tokens.
  const bool classic = GENERATE(false, true);
  std::vector<uint8_t> v(size_t{2} * 64 * 32, 0x80);
  for (int index = 0; index < 2 * 64 * 3; ++index) {
    const int head = index / 192, channel = index / 3 % 64, token = index % 3;
    v[head * 2048 + channel * (classic ? 32 : 16) + token] = 0x40 + 8 * (token + head);
  }
  inputs["k"] = tensor_of("U8", {1, 2, 4, 32, 16}, std::vector<uint8_t>(v.size()));
  inputs["v"] = tensor_of(
      "U8", classic ? std::vector<int64_t>{1, 2, 64, 32} : std::vector<int64_t>{1, 2, 2, 64, 16}, v);
  inputs["block_table"] = tensor_of<int32_t>("I32", {1, 1}, {0});
  inputs["v_descale"] = tensor_of<float>("F32", {2}, {3, 6});
  const std::string layout = classic ? "--kv-layout vllm-classic" : "--kv-layout vectorized";
  CHECK(heads(layout + " --kv-dtype e4m3fnuz") == std::pair(7.0F, 28.0F));
  refuses(kRun + layout, "k is U8");
  inputs["k"].dtype = inputs["v"].dtype = "F8_E4M3";
  save();
  refuses(kRun + layout, "fp8 on gfx942 is e4m3fnuz, not e4m3fn");
}

TEST_CASE_METHOD(Replaying, "run applies masks, a bias, ALiBi and sinks") {
  // Key 0 is masked, and the rest leave weights of 2 for key 1, of 0 for key 2, and of 1 for the sink.
  const float ln2 = std::log(2.0F);
  inputs["key_mask"] = tensor_of<uint8_t>("BOOL", {1, 4}, {0, 1, 1, 1});
  inputs["tree_mask"] = tensor_of<uint8_t>("BOOL", {1, 1, 3}, {1, 1, 0});
  inputs["alibi_slopes"] = tensor_of<float>("F32", {2}, {ln2, 2 * ln2});
  inputs["bias"] = tensor_of<float>("F32", {1, 2, 1, 3}, {9, 2 * ln2, 9, 9, 3 * ln2, 9});
  inputs["sinks"] = tensor_of<float>("F32", {2}, {0, 0});
  CHECK(heads("--softcap 30") == std::pair(32.0F, 64.0F));
}

TEST_CASE_METHOD(Replaying, "run takes V from K") {
  inputs["k"] = inputs["v"];
  inputs.erase("v");
  save();
  refuses(kRun, "--v-in-k DV");
  CHECK(heads("--v-in-k 64") == std::pair(21.0F, 42.0F));
  inputs["k"].dtype = "F8_E4M3FNUZ";
  inputs["k"].bytes.resize(inputs["k"].bytes.size() / 2);
  inputs["k_descale"] = tensor_of<float>("F32", {1}, {2});
  save();
  refuses(kRun + "--v-in-k 64", "k_descale and v_descale go together");
}

TEST_CASE_METHOD(Replaying, "run logs its kernel when asked, from a pack of untuned problems") {
  save();
  must("attune pack --arch gfx942 --problem head_dim=64,head_dim_v=64,kv=paged,numerics=invariant -o t.pack");
  CHECK_THAT(run("ATTUNE_LOG=1 " + kRun + "--pack t.pack --numerics invariant").errors,
             Contains("template=decode") && Contains("the default") &&
                 Contains("page size is read at run time") && Contains("contract v1-gfx942-bf16-64-64"));
}

TEST_CASE_METHOD(Replaying, "run uses a pack, and for a problem that it lacks gives a command that adds it") {
  must(kTune + "--db t.db --budget 0 && attune pack --db t.db -o t.pack");
  CHECK(heads("--causal --pack t.pack") == std::pair(21.0F, 42.0F));
  const std::string message = run(kRun + "--pack t.pack").errors;
  const size_t start = message.find("attune tune");
  must(message.substr(start, message.find("FILE") - start) +
       "t.db --budget 0 && attune pack --db t.db -o t.pack");
  CHECK_THAT(must(kRun + "--pack t.pack"), Contains("the winner for this shape"));
}

TEST_CASE_METHOD(Replaying, "run reports the contract that the database stored") {
  const std::string contract = "v1-gfx942-bf16-64-64";
  must(kTune + "--db t.db --budget 0 --numerics invariant && attune db export t.db -o t.tsv");
  CHECK_THAT(must("attune db import -o copy.db t.tsv && attune db show copy.db --json"),
             Contains("\"contract\": \"" + contract));
  save();
  CHECK_THAT(
      must("attune pack --db copy.db -o t.pack && " + kRun + "--pack t.pack --causal --numerics invariant"),
      Contains("contract " + contract));
}

TEST_CASE_METHOD(Replaying, "run refuses tensors and options that it cannot honour") {
  const Tensors good = inputs;
  const auto refuses_with = [&](const std::string& name, const Tensor& tensor, const std::string& cause) {
    inputs[name] = tensor;
    save();
    refuses(kRun, cause);
    inputs = good;
  };
  refuses_with("v", rows_of({3, 2, 1}, std::vector<float>(6)), "v has the shape [3, 2, 1, 64], and must be");
  refuses_with("q", rows_of({1, 3}, {0, 0, 0}), "3 query heads do not divide among 2");
  refuses_with("seq_lens", tensor_of<int64_t>("I64", {1}, {3}), "seq_lens must be I32, not I64");
  refuses_with("seq_lens", indices({5}), "sequence 0: the page id at [2] is -1");
  refuses_with("seq_lens", indices({7}), "holds 6 tokens");
  refuses_with("cu_seqlens_q", indices({0, 2}), "cu_seqlens_q must begin at 0");
  refuses_with("k", {"BF16", {3, 2, 2, 64}, "short"}, "does not match its bytes");
  refuses_with("sinks", tensor_of<float>("F32", {1}, {0}), "sinks has the shape [1]");
  refuses_with("bias", tensor_of<float>("F32", {1, 2}, {0, 0}), "bias has the shape [1, 2]");
  refuses_with("key_mask", tensor_of<uint8_t>("U8", {1, 2}, {1, 1}), "at least 3 keys wide");
  refuses_with("k_descale", tensor_of<float>("F32", {1}, {1}), "k_descale is unexpected");
  refuses_with("kv_indptr", indices({0, 1}), "kv_indptr is unexpected");
  refuses_with("sink", indices({1}), "sink is unexpected");
  save();
  refuses(kRun + "--softcap -1", "--softcap must be positive");
  refuses(kRun + "--window 127", "--window is written LEFT,RIGHT");
  refuses(kRun + "--kv-layout vectorized", "k has the shape [3, 2, 2, 64], and must be [pages, Hk, D/x");
  refuses(kRun + "--dense-layout bhsd", "applies only to dense tensors");
  refuses(kRun + "--v-in-k 64", "either the tensor v or");
  refuses(kRun + "--splits 5000", "splits must be from 1 to");
  refuses(kRun + "--pack shapes.csv", "not an attune pack");
  must("truncate -s -1 in.safetensors");
  refuses(kRun, "past the end of the file");
}

}  // namespace
}  // namespace attune
