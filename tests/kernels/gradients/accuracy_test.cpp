// Every backward kernel against the float64 reference, on random data, into poisoned outputs.
#include <catch2/catch.hpp>

#include "../under_test.h"
#include "tuner/verify/check.h"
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
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 128; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Shape shape{.batch = 2, .heads_q = 16, .heads_kv = 4, .seqlen_q = 4100, .seqlen_kv = 4100};
    expect_right(check_sampled(gpu, LoadedKernel(gpu.device(), kernel), shape, 2));
  });
}

}  // namespace
}  // namespace attune
