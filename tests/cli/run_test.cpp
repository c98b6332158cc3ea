#include <cmath>
#include <cstring>

#include "tests/cli/shell.h"
#include "tuner/measure/elements.h"
#include "tuner/safetensors.h"

namespace attune {
namespace {

using Catch::Contains;

const std::string kRun = "attune run --device sim:mi300x --inputs in.safetensors --output out.safetensors ";

template <class Value>
Tensor tensor_of(const char* dtype, std::vector<int64_t> shape, const std::vector<Value>& values) {
  return {
      dtype, std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Value)}};
}

Tensor indices(const std::vector<int32_t>& values) { return tensor_of("I32", {std::ssize(values)}, values); }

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

TEST_CASE_METHOD(Replaying, "run uses a pack, and for a problem that it lacks gives a command that adds it") {
  must(kTune + "--db t.db --budget 0 && attune pack --db t.db -o t.pack");
  CHECK(heads("--causal --pack t.pack") == std::pair(21.0F, 42.0F));
  const std::string message = run(kRun + "--pack t.pack").errors;
  const size_t start = message.find("attune tune");
  must(message.substr(start, message.find("FILE") - start) +
       "t.db --budget 0 && attune pack --db t.db -o t.pack");
  CHECK_THAT(must(kRun + "--pack t.pack"), Contains("the winner for this shape"));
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
  refuses_with("seq_lens", indices({5}), "block_table[0][2] is -1");
  refuses_with("seq_lens", indices({7}), "holds 6 tokens");
  refuses_with("cu_seqlens_q", indices({0, 2}), "cu_seqlens_q must begin at 0");
  refuses_with("k", {"BF16", {3, 2, 2, 64}, "short"}, "does not match its bytes");
  refuses_with("sinks", tensor_of<float>("F32", {2}, {0, 0}), "sinks is not supported yet");
  refuses_with("sink", indices({1}), "sink is unexpected");
  save();
  refuses(kRun + "--softcap 30", "--softcap is not supported");
  refuses(kRun + "--window 127,0", "--window is not supported");
  refuses(kRun + "--kv-layout vectorized", "vectorized is not supported");
  refuses(kRun + "--splits 5000", "splits must be from 1 to");
  refuses(kRun + "--pack shapes.csv", "not an attune pack");
  must("truncate -s -1 in.safetensors");
  refuses(kRun, "past the end of the file");
}

}  // namespace
}  // namespace attune
