// Every backward kernel against the float64 reference, on random data, into poisoned outputs.
#include <catch2/catch.hpp>

#include <cmath>

#include "../spelled_built_ins.h"
#include "../under_test.h"
#include "core/contract.h"
#include "tuner/verify/check.h"
#include "tuner/verify/exact_bits.h"
#include "tuner/verify/gradient_accuracy.h"
#include "tuner/verify/gradient_batch.h"
#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

void check_edges_of(int least_channels, int most_channels) {
  const auto wanted = [=](const Kernel& kernel) {
    const int channels = std::max(kernel.problem.head_dim, kernel.problem.head_dim_v);
    return channels >= least_channels && channels <= most_channels;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const LoadedKernel loaded(gpu.device(), kernel);
    for (const Case& spec : edge_cases(kernel)) expect_right(check(gpu, loaded, spec));
  });
}

TEST_CASE("gradients are right at their edges, up to head size 64", "[edges]") { check_edges_of(16, 64); }
TEST_CASE("gradients are right at their edges, up to head size 128", "[edges]") { check_edges_of(72, 128); }
TEST_CASE("gradients are right at their edges, up to head size 256", "[edges]") { check_edges_of(136, 256); }

TEST_CASE("gradients are right on random features, batches, layouts, splits and workspaces", "[random]") {
  for_each_kernel(any_kernel, [](const Gpu& gpu, const Kernel& kernel) {
    const LoadedKernel loaded(gpu.device(), kernel);
    for (uint64_t seed : seeds_for(gpu, kernel, 3))
      expect_right(check(gpu, loaded, random_case(kernel, seed)));
  });
}

TEST_CASE("sampled rows and keys of a training step are right", "[sampled]") {
  const auto wanted = [](const Kernel& kernel) {
    return (is_plain(kernel) && kernel.problem.head_dim == 128) || kernel.problem.score_mod;
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Shape shape{.batch = 2, .heads_q = 16, .heads_kv = 4, .seqlen_q = 4100, .seqlen_kv = 4100};
    expect_right(check_sampled(gpu, LoadedKernel(gpu.device(), kernel), shape, 2));
  });
}

TEST_CASE("softcap and causal as functions have the built-in features' gradients") {
  for_each_kernel(spells_built_ins, [](const Gpu& gpu, const Kernel& kernel) {
    const auto [spelled, built_in] = spelled_and_built_in(kernel);
    for (Indexing indexing : {Indexing::kOffsets, Indexing::kLengths}) {
      GradientBatch batch(gpu, spelled, {.q_indexing = indexing, .kv_indexing = indexing});
      batch.launch(LoadedKernel(gpu.device(), kernel), 1);
      expect_right(compare(built_in, batch.read_all()));
    }
  });
}

TEST_CASE("a score that is cut off under a root or a logarithm has finite gradients") {
  const auto wanted = [](const Kernel& kernel) {
    const std::string& text = kernel.problem.score_mod.text();
    return text.starts_with("sqrt(max(") || text.starts_with("exp2(log2(where(");
  };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs(kernel.problem, 2, 1, {{64, 64}});
    inputs.randomize(1);
    std::ranges::fill(inputs.q(0, 5, 1), 0);  // Its scores are just where they are cut.
    give_forward_results(inputs);
    GradientBatch batch(gpu, inputs, {});
    batch.launch(LoadedKernel(gpu.device(), kernel), 1);
    const Gradients gradients = batch.read_all();
    for (const auto& [gradient, rows] : gradients) {
      for (const auto& [row, values] : rows)
        REQUIRE(std::ranges::all_of(values, [](double value) { return std::isfinite(value); }));
    }
    expect_right(compare(inputs, gradients));
  });
}

bool is_small(const Kernel& kernel) { return kernel.problem.head_dim <= 64 && !kernel.problem.invariant(); }
bool is_small_and_plain(const Kernel& kernel) { return is_small(kernel) && is_plain(kernel); }

TEST_CASE("lengths one short of, at and one past a band and a tile of keys, packed and dense") {
  for_each_kernel(is_small_and_plain, [](const Gpu& gpu, const Kernel& kernel) {
    const int band = band_queries(kernel.problem), keys = kernel.keys_per_workgroup;
    for (Indexing indexing : {Indexing::kOffsets, Indexing::kLengths}) {
      const Case spec{.lengths = {{band - 1, keys + 1}, {band, keys - 1}, {band + 1, keys}},
                      .placement = {.q_indexing = indexing, .kv_indexing = indexing}};
      expect_right(check(gpu, kernel, spec));
    }
  });
}

TEST_CASE("any head ratio is right, in any number of splits") {
  for_each_kernel(is_small_and_plain, [](const Gpu& gpu, const Kernel& kernel) {
    for (const auto& [ratio, splits] : {std::pair(7, 7), {12, 4}, {35, 1}}) {
      const Indexing indexing = ratio == 12 ? Indexing::kUniform : Indexing::kOffsets;
      expect_right(check(gpu, kernel,
                         {.heads_q = ratio,
                          .lengths = {{9, 20}},
                          .splits = splits,
                          .placement = {.q_indexing = indexing, .kv_indexing = indexing}}));
    }
  });
}

TEST_CASE("a smaller workspace takes more passes, and the least computes the scores again") {
  const auto wanted = [](const Kernel& kernel) { return kernel.spills_scores() && is_plain(kernel); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Case spec = case_of_many_passes(kernel);
    const Inputs inputs = make_inputs(kernel, spec);
    const LoadedKernel loaded(gpu.device(), kernel);
    const auto passes = [&](int room_tiles) {
      GradientBatch batch(gpu, inputs, spec.placement, {.room_tiles = room_tiles});
      const std::vector<Role> launched = batch.launch(loaded, 1);
      expect_right(compare(inputs, batch.read_all()));
      return std::ranges::count(launched, Role::kSpilledQueryGradients);
    };
    CHECK(passes(kAllRoom) == 1);
    CHECK(passes(1) >= 3);
    CHECK(passes(0) == 0);
  });
}

TEST_CASE("gradients are right on the inputs that compare a GPU with the simulator", "[simulator]") {
  for_each_kernel([](const Kernel& kernel) { return has_exact_inputs(kernel.problem); },
                  expect_exact_inputs_pass);
}

TEST_CASE("the backward pass's scale may be zero or negative") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    for (float scale : {0.0F, -0.125F}) {
      const Indexing indexing = scale < 0 ? Indexing::kUniform : Indexing::kOffsets;
      expect_right(check(gpu, kernel,
                         {.heads_q = 2,
                          .lengths = {{5, kernel.keys_per_block + 3}},
                          .placement = {.q_indexing = indexing, .kv_indexing = indexing},
                          .scale = scale}));
    }
  });
}

TEST_CASE("a batch with no queries or no keys gets zeros") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    for (const std::vector<Lengths>& lengths :
         {std::vector<Lengths>{{0, 9}, {0, 2}}, {{3, 0}, {3, 0}}, {{0, 0}}}) {
      for (Indexing indexing : {Indexing::kOffsets, Indexing::kUniform})
        expect_right(check(gpu, kernel,
                           {.heads_q = 2,
                            .lengths = lengths,
                            .splits = 2,
                            .placement = {.q_indexing = indexing, .kv_indexing = indexing}}));
    }
  });
}

// The same queries, O and LSE, with only some of the keys.
Inputs block_of(const Inputs& whole, KeyRange keys) {
  Inputs block(whole.problem(), whole.shape().heads_q, 1, {{whole.shape().seqlen_q, keys.size()}});
  for (const Row& row : whole.rows()) {
    std::ranges::copy(whole.q(0, row.position, row.head), block.q(0, row.position, row.head).begin());
    std::ranges::copy(whole.upstream(row).o, block.upstream(row).o.begin());
    std::ranges::copy(whole.upstream(row).d_o, block.upstream(row).d_o.begin());
    block.upstream(row).lse = whole.upstream(row).lse;
  }
  for (int key = 0; key < keys.size(); ++key) {
    std::ranges::copy(whole.k(0, keys.begin + key, 0), block.k(0, key, 0).begin());
    std::ranges::copy(whole.v(0, keys.begin + key, 0), block.v(0, key, 0).begin());
  }
  return block;
}

TEST_CASE("blocks of keys that share the O and LSE of all of them add up, as in ring attention") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && !kernel.problem.causal; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Inputs whole =
        make_inputs(kernel, {.heads_q = 2, .lengths = {{40, 200}}, .planted = Planted::kNothing});
    Gradients sums = zero_gradients(whole);
    sums.erase(Gradient::kDelta);
    for (const auto& [keys, indexing] :
         {std::pair(KeyRange{0, 70}, Indexing::kOffsets), {{70, 200}, Indexing::kUniform}}) {
      const Inputs block = block_of(whole, keys);
      GradientBatch batch(gpu, block, {.q_indexing = indexing, .kv_indexing = indexing},
                          {.optional_outputs = false});
      batch.launch(LoadedKernel(gpu.device(), kernel), 1);
      for (const auto& [gradient, rows] : batch.read_all()) {
        for (const auto& [row, values] : rows) {
          auto& sum =
              sums.at(gradient).at({0, row.position + (is_by_key(gradient) ? keys.begin : 0), row.head});
          std::ranges::transform(sum, values, sum.begin(), std::plus());
        }
      }
    }
    expect_right(compare(whole, sums));
  });
}

TEST_CASE("a row whose LSE is infinite has no weights, whatever its O and dLSE hold") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    Inputs inputs = make_inputs(kernel, {.heads_q = 2, .lengths = {{20, 30}}});
    for (const auto& [position, lse] : {std::pair(3, INFINITY), {17, -INFINITY}}) {
      const auto given = inputs.upstream({0, position, 1});
      std::ranges::fill(given.o, NAN);
      given.d_lse = NAN;
      given.lse = lse;
    }
    GradientBatch batch(gpu, inputs, {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform});
    batch.launch(LoadedKernel(gpu.device(), kernel), 1);
    expect_right(compare(inputs, batch.read_all()));
  });
}

}  // namespace
}  // namespace attune
