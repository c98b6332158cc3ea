// Scores at the ends of float32's range, and rows that see nothing.
#include <catch2/catch.hpp>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "spelled_built_ins.h"
#include "tuner/verify/device_batch.h"
#include "tuner/verify/feature_values.h"
#include "under_test.h"

namespace attune {
namespace {

// Enough for a second block in each of two splits.
int keys_to_split(const Kernel& kernel) {
  return kernel.problem.invariant() ? 600 : 3 * kernel.keys_per_block + 5;
}

// Every product is exact: `unit` squared, times 1 to 8, of either sign. The largest come late, and are tied.
Inputs with_exact_products(const Kernel& kernel, float unit) {
  const int keys = keys_to_split(kernel);
  Inputs inputs(kernel.problem, 2, 1, {{3, keys}});
  inputs.randomize(1);
  for (const auto& [sequence, position, head] : inputs.rows()) {
    std::ranges::fill(inputs.bias(sequence, position, head), 0);
    std::ranges::fill(inputs.q(sequence, position, head), 0);
    inputs.q(sequence, position, head)[0] = head == 0 ? unit : -unit;
  }
  for (int key = 0; key < keys; ++key) inputs.k(0, key, 0)[0] = unit * (1 + key % (key < keys / 2 ? 5 : 8));
  // Beside capped scores, a larger sink would leave O too small for fp16.
  std::ranges::fill(inputs.sinks, -inputs.scalars.softcap);
  inputs.round_to_records();
  return inputs;
}

TEST_CASE("finite scores of any size give the right result") {
  const auto wanted = [](const Kernel& kernel) {
    // Other functions overflow on the way.
    if (kernel.problem.score_mod && !spells_built_ins(kernel)) return false;
    return kernel.problem.head_dim <= 80 || is_fp8(kernel.problem.dtype);
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = with_exact_products(kernel, 1);
    int splits = 1;
    // The last makes scores that are finite, though not once they are multiplied by log2(e).
    for (float scale : {1e9F, 1e30F, -1e30F, 4e37F}) {
      INFO("scale " << scale << ", splits " << splits);
      inputs.scalars.scale = scale;
      expect_right(compare(inputs, run(gpu, kernel, inputs, {}, splits)));
      splits = 3 - splits;
    }
    if (kernel.problem.kv_dtype() != DataType::kBf16 || kernel.problem.v_in_k) return;
    const Inputs large = with_exact_products(kernel, 0x1p50F);
    expect_right(compare(large, run(gpu, kernel, large)));
  });
}

// Each 32 keys outweigh those before by `rise`, as a power of two. The rises fall short of a reference's
// limit, pass it without showing in a sum of weights, and overflow the weights' type.
TEST_CASE("scores that keep rising are weighed right where the maxima are skipped") {
  const auto wanted = [](const Kernel& kernel) {
    return kernel.schedule.find("skips_maxima") != std::string::npos && kernel.problem.head_dim <= 128;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = with_exact_products(kernel, 1);
    const int keys = keys_to_split(kernel);
    for (int key = 0; key < keys; ++key) inputs.k(0, key, 0)[0] = std::floor(static_cast<float>(key) / 32);
    for (const float rise : {0.3F, 1.2F, 3.5F, 9.0F, 70.0F}) {
      INFO("rise " << rise);
      inputs.scalars.scale = rise * std::numbers::ln2_v<float>;
      expect_right(compare(inputs, run(gpu, kernel, inputs)));
    }
  });
}

TEST_CASE("a bias may hold its type's lowest and highest values, and -inf") {
  const auto wanted = [](const Kernel& kernel) { return kernel.problem.bias != BiasType::kNone; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const int keys = keys_to_split(kernel);
    const float lowest = lowest_bias(kernel.problem);
    Inputs inputs(kernel.problem, 4, 1, {{1, keys}});
    inputs.randomize(2);
    const KeyRange window = inputs.reach(0, 0).window;
    // The lowest value is finite: where every key has it, they share the weight.
    std::ranges::fill(inputs.q(0, 0, 0), 0);
    std::ranges::fill(inputs.bias(0, 0, 0), lowest);
    std::ranges::fill(inputs.bias(0, 0, 1).first(std::max(window.begin, window.end - 3)), lowest);
    std::ranges::fill(inputs.bias(0, 0, 2), -INFINITY);
    inputs.bias(0, 0, 3)[window.begin + window.size() / 2] = -lowest;
    for (int splits : {1, 2}) expect_right(compare(inputs, run(gpu, kernel, inputs, {}, splits)));
  });
}

TEST_CASE("a row that sees no key has O = 0, and LSE = -inf or its sink") {
  for_each_kernel(any_kernel, [](const Gpu& gpu, const Kernel& kernel) {
    const Problem& problem = kernel.problem;
    const bool has_key_mask = problem.key_mask || problem.lists_tokens();
    const bool can_hide = has_key_mask || problem.tree_mask || problem.bias != BiasType::kNone;
    Inputs inputs(problem, 2, 1, {{2, 0}, {1, can_hide ? keys_to_split(kernel) : 0}});
    inputs.randomize(3);
    inputs.sinks = {-1.5F, 200};
    std::ranges::fill(inputs.key_mask(1), 0);
    if (!has_key_mask) std::ranges::fill(inputs.tree_mask(1, 0), 0);
    for (int head = 0; head < 2 && !has_key_mask && !problem.tree_mask; ++head) {
      std::ranges::fill(inputs.bias(1, 0, head), -INFINITY);
    }
    for (int splits : {1, 3}) {
      for (const auto& [row, result] : run(gpu, kernel, inputs, {.least_bound_kv = 2000}, splits)) {
        CHECK(result.o == std::vector<double>(problem.head_dim_v, 0));
        if (problem.largest_scores) CHECK(result.largest_score == -INFINITY);
        if (problem.flash_mla_lse) {
          CHECK(result.lse == INFINITY);
        } else if (problem.sinks) {
          CHECK(result.lse == Approx(inputs.sinks[row.head]).epsilon(1e-6));
        } else {
          CHECK(result.lse == -INFINITY);
        }
      }
    }
  });
}

}  // namespace
}  // namespace attune
