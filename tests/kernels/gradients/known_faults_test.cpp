// Inputs with gradients that can be worked out by hand. Each is aimed at a fault that another library had.
#include <catch2/catch.hpp>

#include <cmath>
#include <numbers>

#include "../under_test.h"
#include "tuner/verify/gradient_batch.h"
#include "tuner/verify/gradient_cases.h"

namespace attune {
namespace {

using Values = std::vector<double>;
using Run = std::function<Gradients(Inputs&, Placement, const GradientCall&)>;

// Gives `test` a way to run each kernel of a Problem of head size 64, once packed and once dense.
void with_problem(const std::string& features, const std::function<void(const Problem&, const Run&)>& test) {
  const Problem problem = parse_problem("head_dim=64,pass=backward" + features);
  for_each_kernel([&](const Kernel& kernel) { return kernel.problem == problem; },
                  [&](const Gpu& gpu, const Kernel& kernel) {
                    const LoadedKernel loaded(gpu.device(), kernel);
                    for (Indexing indexing : {Indexing::kOffsets, Indexing::kUniform}) {
                      CAPTURE(indexing);
                      test(problem, [&](Inputs& inputs, Placement placement, const GradientCall& call) {
                        give_forward_results(inputs);
                        placement.q_indexing = indexing;
                        placement.kv_indexing = placement.kv_indexing.value_or(indexing);
                        GradientBatch batch(gpu, inputs, placement, call);
                        batch.launch(loaded, 1);
                        return batch.read_all();
                      });
                    }
                  });
}

Inputs with_unit_scale(const Problem& problem, int heads_q, int heads_kv, Lengths lengths) {
  Inputs inputs(problem, heads_q, heads_kv, {lengths});
  inputs.scalars.scale = 1;
  return inputs;
}

// With e0 and e1 for the first two channels: each q and dO is e0, and the last two keys have K = (0, e1) and
// V = (0, 4 e0). So P = (0.5, 0.5) and dS = (-1, 1).
Inputs base_case(const Problem& problem, int heads_q = 1, int heads_kv = 1, Lengths lengths = {1, 2}) {
  Inputs inputs = with_unit_scale(problem, heads_q, heads_kv, lengths);
  for (const Row& row : inputs.rows())
    inputs.q(0, row.position, row.head)[0] = inputs.upstream(row).d_o[0] = 1;
  for (int head = 0; head < heads_kv; ++head) {
    inputs.k(0, lengths.kv - 1, head)[1] = 1;
    inputs.v(0, lengths.kv - 1, head)[0] = 4;
  }
  return inputs;
}

// The gradient's rows, in order, are these multiples of one channel's unit vector.
void expect(const Gradients& gradients, Gradient gradient, size_t channel, const Values& multiples,
            double margin = 1e-5) {
  Values got, expected;
  for (const auto& [row, values] : gradients.at(gradient))
    got.insert(got.end(), values.begin(), values.end());
  const size_t channels = gradients.at(gradient).begin()->second.size();
  for (double multiple : multiples) {
    expected.resize(expected.size() + channels);
    expected[expected.size() - channels + channel] = multiple;
  }
  CAPTURE(to_string(gradient));
  CHECK_THAT(got, Catch::Approx(expected).margin(margin));
}

// dQ lies along e1, and the others along e0.
void expect(const Gradients& gradients, const Values& d_q, const Values& d_k, const Values& d_v) {
  expect(gradients, Gradient::kQ, 1, d_q);
  expect(gradients, Gradient::kK, 0, d_k);
  expect(gradients, Gradient::kV, 0, d_v);
}

TEST_CASE("keys past the end do not overflow beside a very negative LSE") {
  with_problem("", [](const Problem& problem, const Run& run) {
    for (int keys : {1, 65, 257}) {
      Inputs inputs = with_unit_scale(problem, 1, 1, {1, keys});
      inputs.q(0, 0, 0)[0] = 16;
      inputs.upstream({}).d_o[0] = 1;
      for (int key = 0; key < keys; ++key) {
        inputs.k(0, key, 0)[0] = -16;
        inputs.v(0, key, 0)[0] = 1;
      }
      const Gradients gradients = run(inputs, {}, {});
      expect(gradients, Gradient::kQ, 0, {0});
      expect(gradients, Gradient::kK, 0, Values(keys, 0));
      expect(gradients, Gradient::kV, 0, Values(keys, 1.0 / keys), 0x1p-8 / keys);
    }
  });
}

TEST_CASE("tokens past the last sequence get zeros") {
  with_problem("", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem);
    // Reading the gradients requires those zeros.
    expect(run(inputs, {.slack_tokens = 2, .kv_indexing = Indexing::kOffsetsAndLengths}, {}), {1}, {-1, 1},
           {0.5, 0.5});
  });
}

TEST_CASE("dO is read with its own strides, which may be 0") {
  with_problem("", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem, 2, 2, {2, 2});
    expect(run(inputs, {}, {.d_o_repeats = Repeats::kAll}), {1, 1, 1, 1}, {-2, -2, 2, 2}, {1, 1, 1, 1});
    for (const Row& row : inputs.rows()) inputs.upstream(row).d_o[0] = 1.0F + 2 * row.head + row.position;
    expect(run(inputs, {}, {.strides = Strides::kAllHeadMajor}), {1, 3, 2, 4}, {-3, -7, 3, 7},
           {1.5, 3.5, 1.5, 3.5});
  });
}

TEST_CASE("the backward pass heeds the causal mask") {
  with_problem("", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem, 1, 1, {2, 2});
    expect(run(inputs, {}, {}), {1, 1}, {-2, 2}, {1, 1});
  });
  with_problem(",causal=1", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem, 1, 1, {2, 2});
    expect(run(inputs, {}, {}), {0, 1}, {-1, 1}, {1.5, 0.5});
  });
}

TEST_CASE("LSE's gradient reaches Q and K") {
  with_problem("", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem);
    inputs.upstream({}).d_lse = 1;
    expect(run(inputs, {}, {}), {1.5}, {-0.5, 1.5}, {0.5, 0.5});
    inputs.upstream({}).d_o[0] = 0;
    expect(run(inputs, {}, {}), {0.5}, {0.5, 0.5}, {0, 0});
  });
}

TEST_CASE("a sink has a gradient") {
  with_problem(",sinks=1", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem);
    inputs.sinks[0] = std::numbers::ln2_v<float>;
    Gradients gradients = run(inputs, {}, {});
    expect(gradients, {0.75}, {-0.25, 0.75}, {0.25, 0.25});
    expect(gradients, Gradient::kSinks, 0, {-0.5});
    inputs.upstream({}).d_lse = 1;
    gradients = run(inputs, {}, {});
    expect(gradients, {1}, {0, 1}, {0.25, 0.25});
    expect(gradients, Gradient::kSinks, 0, {0});
  });
}

TEST_CASE("the bias's gradient is dS before the scale") {
  with_problem(",bias=16-bit", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem, 2);
    for (float scale : {1.0F, 0.25F, 0.0F}) {
      inputs.scalars.scale = scale;
      const GradientRows rows = run(inputs, {}, {}).at(Gradient::kBias);
      for (int head : {0, 1}) CHECK_THAT(rows.at({.head = head}), Catch::Approx(Values{-1, 1}));
    }
  });
}

TEST_CASE("the tiles of keys that a window skips get zeros") {
  with_problem(",causal=1,window_left=1", [](const Problem& problem, const Run& run) {
    Inputs inputs = base_case(problem, 2, 1, {1, 1024});
    Values d_k(1022), d_v(1022);
    d_k.insert(d_k.end(), {-2, 2});
    d_v.insert(d_v.end(), {1, 1});
    expect(run(inputs, {}, {}), {1, 1}, d_k, d_v);
  });
}

TEST_CASE("dV shows the forward pass's dropout, which differs from head to head") {
  with_problem(",dropout=1", [](const Problem& problem, const Run& run) {
    constexpr int kQueries = 64, kKeys = 1024;
    Inputs inputs = with_unit_scale(problem, 2, 2, {kQueries, kKeys});
    inputs.scalars.dropout = 0.5F;
    // The heads' numbers and the seed wrap.
    inputs.scalars.dropout_first_head = INT32_MAX - 1;
    inputs.dropout_seed = {UINT64_MAX, UINT64_MAX};
    inputs.dropout_sequence_ids = {-1};
    for (const Row& row : inputs.rows()) inputs.upstream(row).d_o[row.position] = 1;
    for (int key = 0; key < kQueries; ++key) inputs.v(0, key, 0)[key] = 1;
    const GradientRows d_v = run(inputs, {}, {}).at(Gradient::kV);
    int kept = 0, agreed = 0, unlike_o = 0;
    for (int key = 0; key < kKeys; ++key) {
      const Values &first = d_v.at({0, key, 0}), &second = d_v.at({0, key, 1});
      for (int query = 0; query < kQueries; ++query) {
        kept += first[query] == 2.0 / kKeys ? 1 : 0;
        agreed += first[query] == second[query] ? 1 : 0;
        unlike_o += key < kQueries && first[query] != inputs.upstream({0, query, 0}).o[key] ? 1 : 0;
      }
    }
    CHECK(unlike_o == 0);
    CHECK(1.0 * kept / (kQueries * kKeys) == Approx(0.5).margin(0.01));
    CHECK(1.0 * agreed / (kQueries * kKeys) == Approx(0.5).margin(0.01));
  });
}

TEST_CASE("a row whose only weight is dropped has gradients of 0") {
  with_problem(",dropout=1", [](const Problem& problem, const Run& run) {
    Inputs inputs = with_unit_scale(problem, 1, 1, {64, 1});
    inputs.scalars.dropout = 0.5F;
    inputs.k(0, 0, 0)[0] = inputs.v(0, 0, 0)[0] = 1;
    for (const Row& row : inputs.rows()) inputs.upstream(row).d_o[0] = 1;
    const Gradients gradients = run(inputs, {}, {});
    double sum = 0;
    for (const Row& row : inputs.rows()) sum += inputs.upstream(row).o[0];
    CHECK((sum > 0 && sum < 2 * 64));
    expect(gradients, Values(64, 0), {0}, {sum});
  });
}

TEST_CASE("dQ is summed in float32") {
  with_problem("", [](const Problem& problem, const Run& run) {
    Inputs inputs = with_unit_scale(problem, 1, 1, {1, 1024});
    inputs.upstream({}).d_o[0] = 1;
    for (int key = 0; key < 1024; ++key) inputs.v(0, key, 0)[0] = key % 2 == 0 ? 1 : -1;
    for (const auto& [key, value] : {std::pair(0, 0x1p18F), {256, 0x1p10F}, {512, -0x1p18F}})
      inputs.k(0, key, 0)[0] = value;
    expect(run(inputs, {}, {}), Gradient::kQ, 0, {1});
  });
}

}  // namespace
}  // namespace attune
