// Score and mask functions, block maps and lists, on the command line.
#include <cmath>
#include <random>

#include "core/pack.h"
#include "tests/cli/shell.h"
#include "tests/cli/tensors.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/records.h"

namespace attune {
namespace {

using Catch::Contains;

// It has each character that means something to CSV, HTML or a shell.
const std::string kName =
    "dtype=bf16,head_dim=32,head_dim_v=32,kv=packed,causal=1,score_mod=score*f0,"
    "mask_mod=x0=p-k;(x0<64)&(x0!=3)|t0_bool[b,k]";

TEST_CASE_METHOD(Shell, "a Problem with functions is tuned, exported, merged, reported and packed") {
  write("masks.csv",
        "batch,heads_q,heads_kv,seqlen_q,seqlen_kv,head_dim,page_size,score_mod,mask_mod\n"
        "1,2,1,1,200,32,0,score * f0,\"k <= p and (p - k < 64 and p - k != 3 or t0_bool[b, k])\"\n");
  const std::string saved = must("attune workload --workload masks.csv --csv | tee saved.csv");
  CHECK_THAT(saved, Contains('"' + kName + '"'));
  CHECK(must("attune workload --workload saved.csv --csv") == saved);

  must("attune tune --workload saved.csv --device sim:mi300x --db t.db --budget 0");
  must(
      "attune db export t.db -o t.tsv && attune db import -o u.db t.tsv && attune db merge -o v.db u.db "
      "t.db");
  CHECK(must("attune db export v.db -o -") == must("cat t.tsv"));
  CHECK_THAT(must("attune db show v.db --json"), Contains(kName));
  CHECK_THAT(must("attune report --db v.db -o r.html && cat r.html"),
             Contains("(x0&#60;64)&#38;(x0!=3)") && !Contains("x0<64"));
  CHECK_THAT(must("attune pack --db v.db -o v.pack --strict --json"), Contains(R"("estimated_shapes": 1)"));
  CHECK(to_string(parse_pack(must("cat v.pack")).kernels.at(0).problem) == kName);
}

struct Saving : Shell {
  Tensor normal(std::vector<int64_t> shape) {
    std::vector<uint16_t> bits(shape[0] * row_major_stride(shape, 0));
    for (uint16_t& value : bits) value = encode(DataType::kBf16, std::normal_distribution<float>()(random));
    return tensor_of("BF16", std::move(shape), bits);
  }

  // Pages of DeepSeek V4's records.
  Tensor records(int pages, int page_size, DataType dialect) {
    std::string bytes;
    for (int page = 0; page < pages; ++page) {
      std::string scales;
      for (int token = 0; token < page_size; ++token) {
        std::vector<float> channels(512);
        for (float& value : channels) value = std::normal_distribution<float>()(random);
        const auto record = encode_record(KvRecord::kDeepSeekV4, dialect, page * page_size + token, channels);
        bytes.append(reinterpret_cast<const char*>(record.row.data()), record.row.size());
        scales.append(reinterpret_cast<const char*>(record.scales.data()), record.scales.size());
      }
      bytes += scales;
    }
    return {"U8", {pages, page_size, 1, 584}, bytes};
  }

  void save() const { write_safetensors(*this / "in.safetensors", inputs); }

  // One of the F32 outputs of a run that agrees with the reference.
  std::vector<float> checked(const std::string& flags, const char* output = "lse") const {
    save();
    must(kRun + "--check " + flags);
    const std::string bytes = read_safetensors(*this / "out.safetensors").at(output).bytes;
    std::vector<float> values(bytes.size() / sizeof(float));
    bytes.copy(reinterpret_cast<char*>(values.data()), bytes.size());
    return values;
  }

  void refuses_file(const std::string& flags, const std::string& cause) const {
    save();
    refuses(kRun + flags, cause);
  }

  std::mt19937 random{Catch::rngSeed()};
  Tensors inputs;
};

struct SavingFunctions : Saving {
  SavingFunctions() {
    inputs = {{"q", normal({1, 2, 1, 32})},
              {"k", normal({1, 70, 1, 32})},
              {"v", normal({1, 70, 1, 32})},
              {"t1", tensor_of<float>("F32", {1, 2}, {0.5, 2})},
              {"f0", tensor_of<float>("F32", {}, {0})},
              {"i2", indices({3})},
              {"block_map", tensor_of<uint8_t>("U8", {1, 1, 1, 3}, {1, 0, 2})}};
  }

  const std::string flags = "--score-mod '-score * f0 + t1_f32[h, q]' --mask-mod 'k < i2' --block-size 32 ";
};

TEST_CASE_METHOD(SavingFunctions, "run takes functions, their captures and a block map, in both passes") {
  // Three keys of the partial block, and the six of the full one.
  const std::vector<float> lse = checked(flags);
  CHECK(lse.at(0) == Approx(std::log(9) + 0.5).margin(1e-3));
  CHECK(lse.at(1) == Approx(std::log(9) + 2).margin(1e-3));
  inputs["f0"] = tensor_of<float>("F32", {1}, {0.75});
  inputs["do"] = normal({1, 2, 1, 32});
  checked(flags + "--backward");
}

TEST_CASE_METHOD(SavingFunctions, "run names a capture or a block map that does not suit the functions") {
  refuses_file("--score-mod 'erf(score)'", "--score-mod: at character 1: unknown function 'erf'");
  refuses_file("--score-mod 't0_f32[k]'", "the inputs lack the tensor t0 of rank 1");
  refuses_file("--score-mod 't1_f16[h, q]'", "t1 must be F16, not F32");
  refuses_file("--score-mod 't1_f32[q]'", "t1 has the shape [1, 2], and must be of rank 1");
  refuses_file("--score-mod 'score * f1'", "the inputs lack the tensor f1");
  refuses_file("--mask-mod 'k < i2'", "block_map needs --block-size");
  refuses_file("--mask-mod 'k < i2' --block-size 32,32", "the tensor f0 is unexpected");
  inputs["block_map"] = tensor_of<uint8_t>("U8", {1, 1, 1, 2}, {1, 1});
  refuses_file(flags, "with 1 or at least 3 along axis 3");
}

TEST_CASE_METHOD(SavingFunctions, "the command that a missing kernel suggests can be pasted into a shell") {
  must("attune pack --arch gfx942 --problem head_dim=32 -o other.pack");
  save();
  const std::string errors = run(kRun + flags + "--pack other.pack").errors;
  const size_t begin = errors.find("--problem"), end = errors.find("--device");
  REQUIRE(begin < end);
  CHECK_THAT(must("attune workload --json " + errors.substr(begin, end - begin)),
             Contains("score_mod=-score*f0+t1_f32[h,q],mask_mod=k<i2,block_queries=32"));
}

TEST_CASE_METHOD(Saving, "run takes token lists into two pools of records") {
  inputs = {{"q", normal({1, 1, 2, 512})},
            {"k", records(3, 4, DataType::kE4m3fnuz)},
            {"token_lists", tensor_of<int32_t>("I32", {1, 5}, {11, -1, 0, 12, 6})},
            {"second_k", records(2, 2, DataType::kE4m3fn)},
            {"second_token_lists", tensor_of<int32_t>("I32", {1, 3}, {3, 0, 1})},
            {"second_seq_lens", indices({2})}};
  const std::string flags =
      "--v-in-k 512 --record v4 --kv-dtype e4m3fnuz --second-pool e4m3fn --largest-scores ";
  CHECK(checked(flags + "--scale 0").at(0) == Approx(std::log(5)).margin(1e-3));
  const std::vector<float> largest = checked(flags, "largest_scores");
  CHECK(largest.at(0) != largest.at(1));

  refuses_file(flags + "--causal", "cannot go with a causal mask");
  refuses_file("--v-in-k 512 --record v3.2", "k has the shape [3, 4, 1, 584], and must be");
  inputs["second_seq_lens"] = indices({4});
  refuses_file(flags, "second_seq_lens[0] is 4, and its row of second_token_lists holds 3 tokens");
}

TEST_CASE_METHOD(Saving, "run takes a list of pages for each KV head") {
  inputs = {
      {"q", normal({1, 1, 2, 32})},  {"k", normal({3, 32, 2, 32})},
      {"v", normal({3, 32, 2, 32})}, {"block_table", tensor_of<int32_t>("I32", {1, 3}, {2, 0, 1})},
      {"seq_lens", indices({70})},   {"page_lists", tensor_of<int32_t>("I32", {1, 2, 2}, {2, 0, -1, 1})}};
  const std::vector<float> lse = checked("--scale 0");
  CHECK(lse.at(0) == Approx(std::log(38)).margin(1e-3));
  CHECK(lse.at(1) == Approx(std::log(32)).margin(1e-3));
  checked("");
}

}  // namespace
}  // namespace attune
