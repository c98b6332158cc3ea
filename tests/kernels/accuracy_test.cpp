// Every kernel against the float64 reference, on random data, into poisoned outputs.
#include <catch2/catch.hpp>

#include <random>

#include "core/digest.h"
#include "tuner/measure/check.h"
#include "under_test.h"

namespace attune {
namespace {

void expect_right(const Accuracy& accuracy) {
  INFO(accuracy.failure);
  CHECK(accuracy.passed());
}

void check_edges_of(int head_dim, bool decode) {
  for_each_kernel(
      [&](const Kernel& kernel) {
        return kernel.problem.head_dim == head_dim && is_decode(kernel) == decode;
      },
      [](const Gpu& gpu, const Kernel& kernel) {
        expect_right(check_edges(gpu, LoadedKernel(gpu.device(), kernel)));
      });
}

bool is_small(const Kernel& kernel) { return kernel.problem.head_dim == 64; }

// A seed of the kernel's own, which does not change when others are added.
std::mt19937_64 random_for(const Kernel& kernel) {
  return std::mt19937_64(
      std::stoull(digest(to_string(kernel.problem) + kernel.schedule).substr(0, 15), nullptr, 16));
}

TEST_CASE("prefill is right at its edges, at head size 64") { check_edges_of(64, false); }
TEST_CASE("prefill is right at its edges, at head size 128") { check_edges_of(128, false); }
TEST_CASE("prefill is right at its edges, at head sizes 192 and 128") { check_edges_of(192, false); }
TEST_CASE("prefill is right at its edges, at head size 256") { check_edges_of(256, false); }
TEST_CASE("decode is right at its edges, at head size 64") { check_edges_of(64, true); }
TEST_CASE("decode is right at its edges, at head size 128") { check_edges_of(128, true); }
TEST_CASE("decode is right at its edges, at head sizes 192 and 128") { check_edges_of(192, true); }
TEST_CASE("decode is right at its edges, at head size 256") { check_edges_of(256, true); }

TEST_CASE("key lengths one short of, at and one past each block, page and split edge") {
  for_each_kernel([](const Kernel& kernel) { return is_small(kernel) || kernel.problem.page_size == 544; },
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
  for_each_kernel([](const Kernel& kernel) { return is_decode(kernel) && kernel.problem.page_size == 16; },
                  [](const Gpu& gpu, const Kernel& kernel) {
                    for (int ratio : {1, 5, 16}) {
                      Case spec{.heads_q = 2 * ratio, .heads_kv = 2, .splits = ratio % 2 + 1};
                      for (int tokens = 1; tokens <= 8; ++tokens)
                        spec.lengths.push_back({tokens, 9 * tokens});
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

TEST_CASE("a scale may be zero or negative") {
  for_each_kernel(is_small, [](const Gpu& gpu, const Kernel& kernel) {
    for (float scale : {0.0F, -0.125F}) {
      const Case spec{.heads_q = 2, .lengths = {{5, 2 * kernel.keys_per_block + 3}}, .scale = scale};
      expect_right(check(gpu, kernel, spec));
    }
  });
}

TEST_CASE("random batches, head ratios, strides and splits") {
  for_each_kernel([](const Kernel&) { return true; },
                  [](const Gpu& gpu, const Kernel& kernel) {
                    std::mt19937_64 random = random_for(kernel);
                    const auto upto = [&](int most) { return static_cast<int>(random() % (most + 1)); };
                    Case spec{.heads_kv = 1 + upto(1), .splits = 1 + upto(3), .seed = random()};
                    spec.heads_q = spec.heads_kv * (1 + upto(4));
                    for (int count = 1 + upto(2); count > 0; --count)
                      spec.lengths.push_back({upto(24), upto(300)});
                    spec.planted = static_cast<Planted>(upto(2));
                    spec.placement = {.strides = static_cast<Strides>(upto(4)),
                                      .page_size = 1 + upto(40),
                                      .slack_tokens = upto(1) * 9,
                                      .seed = random()};
                    expect_right(check(gpu, kernel, spec));
                  });
}

}  // namespace
}  // namespace attune
