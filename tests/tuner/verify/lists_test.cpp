#include <catch2/catch.hpp>

#include <cmath>
#include <cstring>
#include <set>

#include "tuner/measure/least_cost.h"
#include "tuner/verify/cases.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/records.h"
#include "tuner/verify/reference.h"

namespace attune {
namespace {

// At the offsets that DeepSeek's kernels use.
float channel_of(KvRecord record, DataType dialect, const EncodedRecord& bytes, int channel) {
  const auto byte = [&](int at) { return static_cast<uint8_t>(bytes.row.at(at)); };
  const auto tail = [&](int at) { return decode(DataType::kBf16, byte(at) | byte(at + 1) << 8); };
  if (record == KvRecord::kDeepSeekV41)
    return std::ldexp(decode(dialect, byte(channel)), byte(512 + channel / 32) - 127);
  if (record == KvRecord::kDeepSeekV4) {
    if (channel >= 448) return tail(448 + 2 * (channel - 448));
    return std::ldexp(decode(dialect, byte(channel)), static_cast<int>(bytes.scales.at(channel / 64)) - 127);
  }
  if (channel >= 512) return tail(528 + 2 * (channel - 512));
  float scale = 0;
  std::memcpy(&scale, &bytes.row.at(512 + channel / 128 * 4), sizeof(scale));
  return decode(dialect, byte(channel)) * scale;
}

TEST_CASE("a record holds a rounded key exactly, and so does bf16") {
  const KvRecord record = GENERATE(KvRecord::kDeepSeekV32, KvRecord::kDeepSeekV4, KvRecord::kDeepSeekV41);
  const DataType dialect = GENERATE(DataType::kE4m3fn, DataType::kE4m3fnuz);
  const std::span<const float> given = normal_stock(DataType::kFp16).first(layout_of(record).channels());
  std::vector<float> rounded(given.begin(), given.end()), decoded;
  round_to_record(record, dialect, 5, rounded);
  const EncodedRecord bytes = encode_record(record, dialect, 5, rounded);
  for (int channel = 0; channel < std::ssize(rounded); ++channel)
    decoded.push_back(round_to(DataType::kBf16, channel_of(record, dialect, bytes, channel)));
  CHECK(decoded == rounded);
  CHECK_THAT(rounded, Catch::Approx(std::vector(given.begin(), given.end())).epsilon(0.07).margin(0.01));
}

TEST_CASE("each listed token has a slot of its own, and a skipped entry has none") {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Kernel kernel{.problem = parse_problem(
                            "head_dim=16,head_dim_v=16,kv=paged,sparse=tokens,v_in_k=1,second_pool=same"),
                        .keys_per_block = 32};
    const Case spec = random_case(kernel, seed);
    const Inputs inputs = make_inputs(kernel, spec);
    const Layout layout(inputs, spec.placement);
    std::array<std::set<uint64_t>, 2> offsets;
    int wrong = 0;
    for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
      for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
        const bool is_second = layout.is_in_second_pool(sequence, key);
        if (!inputs.keeps(sequence, key)) continue;
        const uint64_t offset = layout.key_offset(sequence, key, 0);
        wrong += offset >= (is_second ? layout.second_pool_bytes : layout.k_bytes) ||
                 !offsets[is_second].insert(offset).second;
      }
    }
    CHECK(wrong == 0);
    // Beside those, the table names only the slot of poison.
    std::set<int32_t> named(layout.block_table.begin(), layout.block_table.end());
    std::erase_if(named, [&](int32_t slot) {
      return slot < 0 || slot >= layout.call.kv.pages * layout.problem.page_size;
    });
    CHECK(named.size() - offsets[0].size() <= 1);
  }
}

TEST_CASE("a KV head sees its listed pages, and the masks still apply") {
  Inputs inputs(parse_problem("kv=paged,page_size=32,sparse=pages,causal=1"), 2, 2, {{3, 100}});
  inputs.page_lists.values = {3, -1, 0, 4, -1, -1, 9, -1};
  CHECK(reference(inputs, {0, 0, 0}).lse == Approx(std::log(32 + 2)));
  CHECK(reference(inputs, {0, 0, 1}).lse == -INFINITY);
}

TEST_CASE("FlashMLA's LSE and the largest score leave out the sink, which still takes weight") {
  Inputs inputs(parse_problem("kv=paged,sparse=tokens,sinks=1,flash_mla_lse=1,largest_scores=1"), 1, 1,
                {{1, 4}, {1, 1}});
  inputs.sinks = {std::log(5.0F)};
  inputs.key_mask(0)[1] = inputs.key_mask(1)[0] = 0;
  for (int key = 0; key < 4; ++key) inputs.v(0, key, 0)[0] = 8;
  const RowResult seen = reference(inputs, {0, 0, 0}), empty = reference(inputs, {1, 0, 0});
  CHECK(seen.lse == Approx(std::log(3)));
  CHECK(seen.o[0] == Approx(3));
  CHECK(seen.largest_score == 0);
  CHECK((empty.lse == INFINITY && empty.largest_score == -INFINITY));
  CHECK_THAT(compare(inputs, {{{}, {seen.o, seen.lse, 0.01}}}).failure, Catch::Contains("the largest score"));
}

TEST_CASE("costs count a record's bytes, and what a mask function or a block map leaves") {
  const Problem records =
      parse_problem("head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,sparse=tokens,cache=e4m3fn,record=v3.2");
  CHECK(least_cost(records, {3, 16, 1, 1, 2048}).bytes == 3 * (2048 * 656 + 16 * (576 + 512) * 2));
  const Shape shape{2, 4, 4, 4096, 4096};
  const double dense = least_cost({}, shape).flops;
  CHECK(least_cost(parse_problem("block_queries=64,block_keys=64"), shape).flops == dense / 4);
  const Problem strided = parse_problem("mask_mod=k%8==0");
  CHECK(least_cost(strided, shape).flops == Approx(dense / 8).epsilon(0.1));
  CHECK(unmasked_cost(strided, shape).flops == dense);
}

}  // namespace
}  // namespace attune
