#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "tests/cli/shell.h"
#include "tests/cli/tensors.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

using Catch::Contains;
using Sizes = std::vector<int64_t>;

constexpr int64_t kChannels = 32;

Tensor floats(const std::string& dtype, Sizes shape, const std::vector<float>& values) {
  if (dtype == "F32") return tensor_of("F32", std::move(shape), values);
  std::vector<uint16_t> bits(values.size());
  std::ranges::transform(values, bits.begin(), [](float value) { return encode(DataType::kBf16, value); });
  return tensor_of("BF16", std::move(shape), bits);
}

std::vector<float> values_of(const Tensor& tensor) {
  const size_t bytes = tensor.dtype == "F32" ? 4 : 2;
  std::vector<float> values(tensor.bytes.size() / bytes);
  for (size_t index = 0; index < values.size(); ++index) {
    // A bf16 is the upper half of a float.
    std::memcpy(reinterpret_cast<char*>(&values[index]) + 4 - bytes, &tensor.bytes[index * bytes], bytes);
  }
  return values;
}

// Each row is given by its first two channels, and the others are 0.
Tensor rows_of(const std::vector<std::pair<float, float>>& rows) {
  std::vector<float> values(rows.size() * kChannels);
  for (size_t row = 0; row < rows.size(); ++row)
    std::tie(values[row * kChannels], values[row * kChannels + 1]) = rows[row];
  return floats("BF16", {1, std::ssize(rows), 1, kChannels}, values);
}

// The element of a tensor of `shape` that NumPy would put at `index` in one of `whole`.
int64_t broadcast_source(int64_t index, const Sizes& whole, const Sizes& shape) {
  int64_t source = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const size_t same = axis + whole.size() - shape.size();
    source =
        source * shape[axis] + (shape[axis] == 1 ? 0 : index / row_major_stride(whole, same) % whole[same]);
  }
  return source;
}

struct Training : Shell {
  Tensor normal(Sizes shape, const std::string& dtype = "BF16") {
    std::vector<float> values(shape[0] * row_major_stride(shape, 0));
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random); });
    return floats(dtype, std::move(shape), values);
  }

  // `queries` and `keys` are the axes before the channels.
  void draw(Sizes queries, Sizes keys) {
    queries.push_back(kChannels);
    keys.push_back(kChannels);
    inputs = {{"q", normal(queries)}, {"k", normal(keys)}, {"v", normal(keys)}, {"do", normal(queries)}};
  }

  void save() const { write_safetensors(*this / "in.safetensors", inputs); }

  Tensors outputs(const std::string& flags) const {
    save();
    must(kRun + "--backward " + flags);
    return read_safetensors(*this / "out.safetensors");
  }

  std::mt19937 random{Catch::rngSeed()};
  // One query weighs two keys equally, so that O is 2 and dS is (-1, 1).
  Tensors inputs = {{"q", rows_of({{1, 0}})},
                    {"k", rows_of({{0, 0}, {0, 1}})},
                    {"v", rows_of({{0, 0}, {4, 0}})},
                    {"do", rows_of({{1, 0}})}};
};

TEST_CASE_METHOD(Training, "run --backward gives the gradients that were worked out by hand") {
  Tensors got = outputs("--scale 1");
  CHECK(got.size() == 5);
  CHECK(values_of(got.at("dq")) == values_of(rows_of({{0, 1}})));
  CHECK(values_of(got.at("dk")) == values_of(rows_of({{-1, 0}, {1, 0}})));
  CHECK(values_of(got.at("dv")) == values_of(rows_of({{0.5, 0}, {0.5, 0}})));

  inputs["dlse"] = floats("F32", {1, 1, 1}, {1});
  got = outputs("--scale 1");
  CHECK(values_of(got.at("dq")) == values_of(rows_of({{0, 1.5}})));
  CHECK(values_of(got.at("dk")) == values_of(rows_of({{-0.5, 0}, {1.5, 0}})));

  inputs.erase("dlse");
  inputs["sinks"] = floats("F32", {1}, {std::log(2.0F)});
  inputs["bias"] = floats("F32", {3}, {0, 0, NAN});
  got = outputs("--scale 1");
  CHECK_THAT(values_of(got.at("dsinks")), Catch::Approx<float>({-0.5}));
  CHECK_THAT(values_of(got.at("dbias")), Catch::Approx<float>({-0.25, 0.75, 0}));
}

TEST_CASE_METHOD(Training,
                 "run --backward sums dbias into the bias's own shape, for dense and packed batches") {
  const auto [packed, shape] = GENERATE(table<bool, Sizes>({{false, {2, 4, 9, 20}},
                                                            {false, {4, 1, 23}},
                                                            {false, {2, 1, 9, 20}},
                                                            {true, {4, 18, 25}},
                                                            {true, {2, 1, 12, 25}},
                                                            {true, {25}}}));
  if (packed) {
    draw({18, 4}, {40, 2});
    inputs["cu_seqlens_q"] = indices({0, 11, 18});
    inputs["cu_seqlens_k"] = indices({0, 15, 40});
  } else {
    draw({2, 9, 4}, {2, 20, 2});
  }
  const Tensor bias = inputs["bias"] = normal(shape, "F32");
  inputs["sinks"] = normal({4}, "F32");
  inputs["dlse"] = normal(packed ? Sizes{4, 18} : Sizes{2, 4, 9}, "F32");
  const Tensor summed = outputs("--check").at("dbias");
  CHECK(summed.shape == shape);

  // The same bias with every repeat written out, whose gradient is then summed here.
  const Sizes whole = !packed             ? Sizes{2, 4, 9, shape.back()}
                      : shape.size() == 4 ? Sizes{2, 4, 12, 25}
                                          : Sizes{4, 18, 25};
  const std::vector<float> entries = values_of(bias);
  std::vector<float> repeated(whole[0] * row_major_stride(whole, 0)), expected(entries.size());
  for (size_t at = 0; at < repeated.size(); ++at) repeated[at] = entries[broadcast_source(at, whole, shape)];
  inputs["bias"] = floats("F32", whole, repeated);
  const std::vector<float> each = values_of(outputs("").at("dbias"));
  for (size_t at = 0; at < each.size(); ++at) expected[broadcast_source(at, whole, shape)] += each[at];
  CHECK(std::ranges::max(expected) > 0.1);
  CHECK_THAT(values_of(summed), Catch::Approx(expected).margin(1e-4));
}

TEST_CASE_METHOD(Training,
                 "run --backward lays each gradient out like its tensor, with zeros in the padding") {
  draw({2, 4, 30}, {2, 2, 50});
  inputs["bias"] = normal({30, 50});
  inputs["seq_lens_q"] = indices({30, 7});
  inputs["seq_lens"] = indices({50, 33});
  inputs["kv_starts"] = indices({5, 0});
  const Tensors got = outputs("--check --causal --dense-layout bhsd --splits 2");
  for (const std::string name : {"q", "k", "v", "bias"}) {
    const Tensor& gradient = got.at("d" + name);
    CHECK(std::tie(gradient.dtype, gradient.shape) == std::tie(inputs.at(name).dtype, inputs.at(name).shape));
    const std::vector<float> values = values_of(gradient);
    CHECK(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
    CHECK(values.back() == 0);
  }
}

TEST_CASE_METHOD(Training, "run --backward gives zeros for a batch with no sequences, queries or keys") {
  const auto [batch, queries, keys] = GENERATE(table<int, int, int>({{0, 5, 5}, {2, 0, 5}, {2, 5, 0}}));
  draw({batch, queries, 2}, {batch, keys, 1});
  inputs["bias"] = normal({keys}, "F32");
  inputs["sinks"] = normal({2}, "F32");
  const Tensors got = outputs("");
  for (const std::string name : {"q", "k", "v", "bias", "sinks"})
    CHECK(values_of(got.at("d" + name)) == std::vector<float>(values_of(inputs.at(name)).size()));
}

TEST_CASE_METHOD(Training, "run's dropout follows the seed, the sequence's id and the first head") {
  draw({1, 40, 2}, {1, 40, 1});
  const auto gradient = [&](const std::string& flags) {
    return outputs("--check --dropout 0.25 " + flags).at("dv").bytes;
  };
  std::set<std::string> masks;
  for (const char* flags :
       {"", "--dropout-seed 7", "--dropout-seed 7,18446744073709551615", "--dropout-first-head 2"})
    masks.insert(gradient(flags));
  inputs["dropout_sequence_ids"] = indices({5});
  masks.insert(gradient(""));
  CHECK(masks.size() == 5);
  inputs["dropout_sequence_ids"] = indices({0});
  CHECK(masks.contains(gradient("--dropout-seed 0,0")));
}

TEST_CASE_METHOD(Training,
                 "run --backward takes a pack for training, and names what a pack for serving lacks") {
  const std::string pack = "attune pack --arch gfx942 --problem head_dim=32 -o t.pack ";
  save();
  must(pack);
  refuses(kRun + "--backward --pack t.pack", "pass=backward");
  must(pack + "--training");
  CHECK_THAT(must(kRun + "--backward --pack t.pack --check --json"),
             Contains(R"("backward_kernel": "template=backward)") && Contains("gradient_whole_error"));
}

TEST_CASE_METHOD(Training, "run refuses a backward pass or a dropout that it cannot honour") {
  save();
  refuses(kRun, "need --backward");
  for (const char* share : {"1", "1.5", "-0.1", "nan"})
    refuses((kRun + "--backward --dropout ").append(share), "from 0 for none to below 1");
  refuses(kRun + "--backward --dropout 0 --dropout-seed 1", "need --dropout");
  refuses(kRun + "--backward --dropout 0.1 --dropout-seed 1,x", "the offset in --dropout-seed");
  refuses(kRun + "--backward --dropout 0.1 --dropout-first-head -1", "must be at least 0");
  const Tensors good = inputs;
  const auto refuses_with = [&](Tensors changes, const std::string& cause) {
    inputs = good;
    changes.merge(inputs);
    write_safetensors(*this / "in.safetensors", changes);
    refuses(kRun + "--backward", cause);
  };
  refuses_with({{"do", good.at("k")}}, "do has the shape [1, 2, 1, 32]");
  refuses_with({{"dlse", floats("BF16", {1, 1, 1}, {1})}}, "dlse must be F32");
  refuses_with({{"block_table", tensor_of<int32_t>("I32", {1, 1}, {0})}, {"seq_lens", indices({2})}},
               "paged KV has no backward pass");
  inputs = good;
  inputs.erase("do");
  save();
  refuses(kRun + "--backward", "lack the tensor do");
}

}  // namespace
}  // namespace attune
