#include "tuner/verify/reference.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tuner/measure/least_cost.h"
#include "tuner/verify/cases.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

using Catch::Contains;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Problem kCausal{.head_dim = 64, .head_dim_v = 64, .causal = true};

// What a perfect kernel would write.
Results rounded_reference(const Inputs& inputs) {
  Results results;
  for (const Row& row : inputs.rows()) {
    results[row] = reference(inputs, row);
    for (double& channel : results[row].o) channel = round_to(inputs.problem().dtype, channel);
  }
  return results;
}

TEST_CASE("with zero queries, a row is the mean of the values that it sees") {
  Inputs inputs(kCausal, 4, 2, {{5, 3}});
  for (int key = 0; key < 3; ++key) std::ranges::fill(inputs.v(0, key, 1), key + 1);
  CHECK(reference(inputs, {0, 1, 2}) == RowResult{std::vector<double>(64), -kInfinity});
  CHECK(reference(inputs, {0, 2, 2}).o[0] == 1);
  CHECK(reference(inputs, {0, 4, 3}).o[63] == 2);
  CHECK(reference(inputs, {0, 4, 3}).lse == Approx(1.098612));
  CHECK(reference(inputs, {0, 4, 1}).o[0] == 0);
}

TEST_CASE("the reference applies the scale, and survives huge scores") {
  Inputs inputs(kCausal, 1, 1, {{1, 2}});
  inputs.q(0, 0, 0)[0] = 2;
  inputs.k(0, 1, 0)[0] = 1;
  inputs.v(0, 1, 0)[0] = 1;
  inputs.scalars.scale = 0.5;
  CHECK(reference(inputs, {}).o[0] == Approx(0.7310586));
  CHECK(reference(inputs, {}).lse == Approx(1.3132617));
  inputs.scalars.scale = 1000;
  CHECK(reference(inputs, {}).o[0] == 1);
  CHECK(reference(inputs, {}).lse == 2000);
}

TEST_CASE("each accuracy bound can fail") {
  Inputs inputs(kCausal, 2, 1, {{12, 10}});
  inputs.randomize(7);
  Results results = rounded_reference(inputs);
  REQUIRE(compare(inputs, results).passed());
  RowResult& row = results.at({0, 9, 1});
  std::string cause = "query 9, head 1: O";
  SECTION("NaN in O") { row.o[3] = std::nan(""); }
  SECTION("one row") {
    for (double& channel : row.o) channel *= 1.012;
  }
  SECTION("NaN in LSE") {
    row.lse = std::nan("");
    cause = "LSE";
  }
  SECTION("LSE") {
    row.lse += 0.004;
    cause = "LSE";
  }
  SECTION("the whole") {
    for (auto& [key, result] : results) {
      for (double& channel : result.o) channel *= 1.005;
    }
    cause = "as a whole";
  }
  SECTION("an empty row's O") {
    results.at({0, 0, 0}).o[0] = 1e-20;
    cause = "query 0, head 0: O";
  }
  SECTION("an empty row's LSE") {
    results.at({0, 0, 0}).lse = kInfinity;
    cause = "LSE";
  }
  CHECK_THAT(compare(inputs, results).failure, Contains(cause));
}

TEST_CASE("an output too small for fp16's normal numbers passes only if it is rounded rightly") {
  Inputs inputs({.dtype = DataType::kFp16, .sinks = true}, 1, 1, {{1, 4}});
  inputs.randomize(7);
  inputs.sinks[0] = 16;
  Results results = rounded_reference(inputs);
  CHECK(compare(inputs, results).passed());
  results.at({}).o[0] += 0x1p-23;
  CHECK_FALSE(compare(inputs, results).passed());
}

TEST_CASE("planted keys expose a dropped key that random data hides") {
  const Kernel kernel{.problem = kCausal, .keys_per_block = 1024};
  const auto passes_without = [&](int key, Planted planted) {
    const Inputs inputs = make_inputs(kernel, {.lengths = {{1, 20000}}, .planted = planted});
    Inputs damaged = inputs;
    std::ranges::fill(damaged.v(0, key, 0), 0);
    return compare(inputs, rounded_reference(damaged)).passed();
  };
  int hidden = 0;
  for (int key : {0, 1023, 1024, 19999}) {
    CHECK_FALSE(passes_without(key, Planted::kEdges));
    hidden += passes_without(key, Planted::kNothing);
  }
  CHECK(hidden > 0);
}

// With Q = 0 and V the identity, O shows which keys a row sees.
std::string keys_seen(Problem problem, Lengths length, int position, std::string_view key_mask = {}) {
  problem.head_dim_v = length.kv;
  problem.key_mask = !key_mask.empty();
  Inputs inputs(problem, 1, 1, {length});
  for (int key = 0; key < length.kv; ++key) inputs.v(0, key, 0)[key] = 1;
  std::ranges::transform(key_mask, inputs.key_mask(0).begin(), [](char mark) { return mark == 'x'; });
  std::string seen;
  for (double weight : reference(inputs, {0, position, 0}).o) seen += weight > 0 ? 'x' : '.';
  return seen;
}

TEST_CASE("each mask shows the keys that its definition says") {
  CHECK(keys_seen({.causal = true, .window_left = 3}, {1, 10}, 0) == "......xxxx");
  CHECK(keys_seen({.window_left = 1, .window_right = 2}, {6, 10}, 1) == "....xxxx..");
  CHECK(keys_seen({.corner = Corner::kTopLeft, .window_right = 2}, {6, 10}, 1) == "xxxx......");
  CHECK(keys_seen({.causal = true, .window_left = 1, .sink_tokens = 2}, {1, 10}, 0) == "xx......xx");
  CHECK(keys_seen({.causal = true, .window_left = 1, .sink_tokens = 4}, {10, 10}, 1) == "xx........");
  CHECK(keys_seen({.chunk = 4}, {10, 10}, 5) == "....xxxx..");
  CHECK(keys_seen({.causal = true, .sink_tokens = 1, .chunk = 4}, {10, 10}, 5) == "x...xx....");
  CHECK(keys_seen({.sink_tokens = 1, .chunk = 4}, {11, 10}, 0) == "..........");
  // Left padding moves the sink tokens and the chunks, and a hole moves nothing.
  CHECK(keys_seen({.sink_tokens = 2, .chunk = 4}, {10, 10}, 6, ".x.xxx.xxx") == ".x...x.xx.");
  CHECK(keys_seen({.causal = true, .window_left = 3}, {1, 10}, 0, "..xxxxx.xx") == "......x.xx");
}

TEST_CASE("a score is scaled and capped before ALiBi and the bias are added, and a sink takes weight") {
  Inputs inputs({.causal = true, .softcap = true, .alibi = true, .bias = BiasType::kFp32, .sinks = true}, 1,
                1, {{2, 3}});
  inputs.scalars.scale = 0.5;
  inputs.scalars.softcap = 2;
  inputs.q(0, 0, 0)[0] = inputs.k(0, 0, 0)[0] = inputs.v(0, 0, 0)[0] = 1;
  inputs.q_descale(0, 0) = inputs.k_descale(0, 0) = 2;
  inputs.v_descale(0, 0) = 3;
  inputs.alibi_slopes(0, 0) = 0.25;
  inputs.bias(0, 0, 0)[0] = 3;
  inputs.sinks[0] = 4;
  const double weight = std::exp(2 * std::tanh(1) - 0.25 + 3), sum = weight + 1 + std::exp(4);
  CHECK(reference(inputs, {}).o[0] == Approx(3 * weight / sum));
  CHECK(reference(inputs, {}).lse == Approx(std::log(sum)));
  std::ranges::fill(inputs.bias(0, 0, 0), -INFINITY);
  CHECK(reference(inputs, {}) == RowResult{std::vector<double>(128), 4});
}

TEST_CASE("the ranges of keys in reach, and the work that they count, agree with the reference") {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const Problem drawn = random_problem(Arch::kGfx950, seed);
    validate(drawn);
    REQUIRE_FALSE(why_unsupported(Arch::kGfx950, drawn));
    const Problem masks{.head_dim = 8,
                        .head_dim_v = 8,
                        .causal = drawn.causal,
                        .corner = drawn.corner,
                        .window_left = drawn.window_left,
                        .window_right = drawn.window_right,
                        .sink_tokens = drawn.sink_tokens,
                        .chunk = drawn.chunk};
    Dice dice(seed);
    const Lengths length{dice.between(1, 30), dice.between(1, dice.pick({20, 150}))};
    const int padding = seed % 2 * dice.below(length.kv);
    const std::string key_mask = std::string(padding, '.') + std::string(length.kv - padding, 'x');
    INFO(to_string(masks) << " " << length.q << "x" << length.kv << " padded by " << padding);
    int pairs = 0;
    std::string ever(length.kv, '.');
    for (int position = 0; position < length.q; ++position) {
      std::string in_reach(length.kv, '.');
      for (int key = padding; key < length.kv; ++key) {
        if (reach_of(masks, length, position, padding).contains(key)) in_reach[key] = ever[key] = 'x';
      }
      REQUIRE(in_reach == keys_seen(masks, length, position, key_mask));
      pairs += std::ranges::count(in_reach, 'x');
    }
    if (padding > 0) continue;
    const Cost cost = least_cost(masks, {1, 1, 1, length.q, length.kv});
    CHECK(cost.flops == 32 * pairs);
    CHECK(cost.bytes == 32 * (length.q + std::ranges::count(ever, 'x')));
  }
}

TEST_CASE("the edge cases expose a window, a chunk or sink tokens that are off by one") {
  const Problem windowed{
      .head_dim = 64, .head_dim_v = 64, .causal = true, .window_left = 2000, .sink_tokens = 4};
  const Problem chunked{.head_dim = 64, .head_dim_v = 64, .causal = true, .chunk = 1000};
  const auto [problem, field] =
      GENERATE_COPY(std::pair(windowed, &Problem::window_left), std::pair(windowed, &Problem::sink_tokens),
                    std::pair(chunked, &Problem::chunk));
  const Kernel kernel{.problem = problem, .rows_per_workgroup = 16, .keys_per_block = 64};
  const Case spec = edge_cases(kernel).back();
  const Inputs inputs = make_inputs(kernel, spec);
  Problem mistaken = problem;
  mistaken.*field += GENERATE(-1, 1);
  Inputs same(mistaken, 1, 1, spec.lengths);
  for (const Row& row : inputs.rows())
    std::ranges::copy(inputs.q(0, row.position, 0), same.q(0, row.position, 0).begin());
  for (int key = 0; key < spec.lengths[0].kv; ++key) {
    std::ranges::copy(inputs.k(0, key, 0), same.k(0, key, 0).begin());
    std::ranges::copy(inputs.v(0, key, 0), same.v(0, key, 0).begin());
  }
  // Five times the bound.
  CHECK(compare(inputs, rounded_reference(same)).worst_row > 0.05);
}

TEST_CASE("16-bit values round to nearest even") {
  CHECK(encode(DataType::kBf16, 1 + 0x1p-8F) == 0x3F80);
  CHECK(encode(DataType::kBf16, 1 + 0x3p-8F) == 0x3F82);
  CHECK(encode(DataType::kFp16, 1 + 0x3p-11F) == 0x3C02);
  CHECK(std::isnan(decode(DataType::kBf16, 0xFFFF)));
  CHECK(std::isnan(decode(DataType::kFp16, 0xFFFF)));
}

TEST_CASE("each fp8 dialect has its own values and NaNs, rounds to nearest even, and saturates") {
  constexpr DataType kOcp = DataType::kE4m3fn, kFnuz = DataType::kE4m3fnuz;
  CHECK(decode(kOcp, 0x38) == 1);
  CHECK(decode(kFnuz, 0x38) == 0.5);
  CHECK(decode(kOcp, 0x81) == -0x1p-9);
  CHECK(round_to(kOcp, 1e9) == 448);
  CHECK(round_to(kFnuz, -1e9) == -240);
  CHECK(encode(kFnuz, -1e-9F) == 0);
  CHECK(round_to(kOcp, 1.0625) == 1);
  CHECK(round_to(kOcp, 1.9375) == 2);
  for (int byte = 0; byte < 256; ++byte) {
    CHECK(std::isnan(decode(kOcp, byte)) == (byte % 128 == 127));
    CHECK(std::isnan(decode(kFnuz, byte)) == (byte == 128));
    CHECK(encode(kFnuz, decode(kFnuz, byte)) == byte);
    CHECK(encode(kOcp, decode(kOcp, byte)) == (byte == 255 ? 127 : byte));
  }
}

}  // namespace
}  // namespace attune
