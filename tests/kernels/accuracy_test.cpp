// Every kernel against the float64 reference, on random data, into poisoned outputs.
#include <catch2/catch.hpp>

#include "tuner/verify/check.h"
#include "tuner/verify/exact_bits.h"
#include "tuner/verify/random_cases.h"
#include "under_test.h"

namespace attune {
namespace {

KernelFilter with_head_size(int least, int most, bool decode) {
  return [=](const Kernel& kernel) {
    return kernel.problem.head_dim >= least && kernel.problem.head_dim <= most && is_decode(kernel) == decode;
  };
}

void check_edges_of(const KernelFilter& wanted) {
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    expect_right(check_edges(gpu, LoadedKernel(gpu.device(), kernel)));
  });
}

void check_random_cases_of(const KernelFilter& wanted) {
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const LoadedKernel loaded(gpu.device(), kernel);
    for (uint64_t seed : seeds_for(gpu, kernel, is_plain(kernel) ? 1 : 3)) {
      expect_right(check(gpu, loaded, random_case(kernel, seed)));
    }
  });
}

bool is_small(const Kernel& kernel) { return kernel.problem.head_dim == 64 && !kernel.problem.invariant(); }

TEST_CASE("prefill is right at its edges, up to head size 64") {
  check_edges_of(with_head_size(16, 64, false));
}
TEST_CASE("prefill is right at its edges, up to head size 128") {
  check_edges_of(with_head_size(72, 128, false));
}
TEST_CASE("prefill is right at its edges, up to head size 576") {
  check_edges_of(with_head_size(136, 576, false));
}
TEST_CASE("decode is right at its edges, up to head size 128") {
  check_edges_of(with_head_size(16, 128, true));
}
TEST_CASE("decode is right at its edges, up to head size 576") {
  check_edges_of(with_head_size(136, 576, true));
}

TEST_CASE("prefill is right on random features, batches, layouts and splits") {
  check_random_cases_of(std::not_fn(is_decode));
}
TEST_CASE("decode is right on random features, batches, layouts and splits") {
  check_random_cases_of(is_decode);
}

TEST_CASE("key lengths one short of, at and one past each block, page and split edge") {
  for_each_kernel(
      [](const Kernel& kernel) {
        return is_small(kernel) || (is_plain(kernel) && kernel.problem.page_size == 544);
      },
      [](const Gpu& gpu, const Kernel& kernel) {
        const int block = kernel.keys_per_block;
        const int page = kernel.problem.page_size > 1 ? kernel.problem.page_size : 16;
        // With two splits, an odd and an even number of blocks put the split's edge on either
        // side.
        for (int splits : {1, 2}) {
          Case spec{.heads_q = 2, .splits = splits};
          for (int edge : {page, block * splits, block * (splits + 1)}) {
            for (int keys : {edge - 1, edge, edge + 1}) spec.lengths.push_back({2, keys});
          }
          expect_right(check(gpu, kernel, spec));
        }
      });
}

TEST_CASE("query lengths one short of, at and one past a tile, alone and after a cached prefix") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    const int tile = kernel.rows_per_workgroup;
    const Case spec{
        .lengths = {{tile - 1, tile - 1}, {tile, tile + 37}, {tile + 1, tile + 1}, {tile + 1, 40}}};
    expect_right(check(gpu, kernel, spec));
  });
}

TEST_CASE("decode takes 1 to 8 query tokens at any head ratio") {
  for_each_kernel(
      [](const Kernel& kernel) {
        return is_decode(kernel) && is_plain(kernel) && kernel.problem.page_size == 16;
      },
      [](const Gpu& gpu, const Kernel& kernel) {
        for (int ratio : {1, 5, 16}) {
          Case spec{.heads_q = 2 * ratio, .heads_kv = 2, .splits = ratio % 2 + 1};
          for (int tokens = 1; tokens <= 8; ++tokens) spec.lengths.push_back({tokens, 9 * tokens});
          expect_right(check(gpu, kernel, spec));
        }
        expect_right(check(gpu, kernel, {.heads_q = 71, .lengths = {{1, 70}}}));
      });
}

TEST_CASE("the combine folds any number of splits, empty ones too") {
  for_each_kernel(
      [](const Kernel& kernel) { return is_decode(kernel) && kernel.problem.page_size == 2048; },
      [](const Gpu& gpu, const Kernel& kernel) {
        for (int splits : {2, 4, 5, 17, 33, 130}) {
          const int keys = kernel.problem.head_dim == 64 ? (splits - 1) * kernel.keys_per_block - 3 : 700;
          expect_right(check(gpu, kernel, {.heads_q = 3, .lengths = {{1, keys}}, .splits = splits}));
        }
      });
}

TEST_CASE("decode shares its splits out over a ragged batch of more sequences than a wave has lanes") {
  for_each_kernel([](const Kernel& kernel) { return is_decode(kernel) && is_small(kernel); },
                  [](const Gpu& gpu, const Kernel& kernel) {
                    Case spec{.heads_q = 2, .lengths = std::vector<Lengths>(67, {1, 9}), .splits = 2};
                    spec.lengths[0] = {0, 400};
                    spec.lengths[30] = {2, 700};
                    spec.lengths[31] = {1, 0};
                    spec.lengths[66] = {3, 1500};
                    expect_right(check(gpu, kernel, spec));
                  });
}

TEST_CASE("attention is right on the inputs that compare a GPU with the simulator", "[simulator]") {
  for_each_kernel([](const Kernel& kernel) { return has_exact_inputs(kernel.problem); },
                  expect_exact_inputs_pass);
}

TEST_CASE("a scale may be zero or negative") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    for (float scale : {0.0F, -0.125F}) {
      const Case spec{.heads_q = 2, .lengths = {{5, 2 * kernel.keys_per_block + 3}}, .scale = scale};
      expect_right(check(gpu, kernel, spec));
    }
  });
}

TEST_CASE("fp8 rows may begin at any multiple of 8 bytes") {
  const auto wanted = [](const Kernel& kernel) { return is_fp8(kernel.problem.kv_dtype()); };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Case spec{
        .heads_q = 4, .heads_kv = 2, .lengths = {{3, 150}}, .placement = {.strides = Strides::kPadded}};
    expect_right(check(gpu, {gpu.device(), kernel}, spec));
  });
}

}  // namespace
}  // namespace attune
