#include "core/launch_geometry.h"

#include <catch2/catch.hpp>

namespace attune {
namespace {

const Kernel kKernel{
    .rows_per_workgroup = 16, .keys_per_block = 64, .entries = {{Role::kAttention, {.threads = 256}}}};

TEST_CASE("an unsplit launch has no combine and no workspace") {
  const LaunchGeometry geometry(kKernel, {3, 10, 2, 4, 100}, 12, 1);
  CHECK(geometry.attention_grid().x == 2 * 2);
  CHECK(geometry.attention_grid().y == 3);
  CHECK(geometry.combine_grid().empty());
  CHECK(geometry.workspace_bytes() == 0);
}

TEST_CASE("a split launch has room for each split's output, reference and sum") {
  const LaunchGeometry geometry(kKernel, {3, 10, 2, 4, 100}, 12, 5);
  CHECK(geometry.attention_grid().x == 2 * 2 * 5);
  CHECK(geometry.workspace_bytes() == size_t{12} * 10 * 5 * (128 + 2) * sizeof(float));
}

TEST_CASE("a launch that cannot be made is refused") {
  CHECK(LaunchGeometry(kKernel, {0, 1, 1, 1, 1}, 0, 2).attention_grid().empty());
  CHECK_THROWS_AS(LaunchGeometry(kKernel, {}, 1, 0), InputError);
  CHECK_THROWS_AS(LaunchGeometry(kKernel, {}, 1, kMaxSplits + 1), InputError);
  CHECK_THROWS_WITH(LaunchGeometry(kKernel, {1, 64, 64, 1 << 24, 1}, 1 << 24, 1),
                    Catch::Contains("workgroups"));
}

TEST_CASE("the default split count fills the chip, but not with tiny splits") {
  CHECK(default_splits(kKernel, {1, 8, 2, 1, 131072}, 304) == 152);
  CHECK(default_splits(kKernel, {1, 8, 2, 1, 1024}, 304) == 4);
  CHECK(default_splits(kKernel, {256, 8, 2, 1, 4096}, 304) == 1);
}

TEST_CASE("default splits give every SIMD a wave, and an invariant kernel no more splits than segments") {
  Kernel kernel = kKernel;
  kernel.entries.at(Role::kAttention).threads = 128;
  CHECK(default_splits(kernel, {64, 16, 2, 1, 131072}, 304) == 4);
  kernel.problem.numerics = Numerics::kInvariant;
  CHECK(default_splits(kernel, {1, 8, 1, 1, 131072}, 304) == 136);
}

TEST_CASE("an invariant launch's workspace is bounded") {
  Kernel kernel = kKernel;
  kernel.problem.numerics = Numerics::kInvariant;
  constexpr uint64_t kPartialBytes = 130 * sizeof(float);
  CHECK(LaunchGeometry(kernel, {1, 8, 1, 1, 131072}, 1, 8).workspace_bytes() == kPartialBytes * 8 * 136);
  CHECK(LaunchGeometry(kernel, {1, 4, 1, 8192, 131072}, 8192, 8).workspace_bytes() ==
        kPartialBytes * 4 * 8192 * 16);
  const LaunchGeometry long_prefill(kernel, {1, 64, 8, 131072, 131072}, 131072, 8);
  CHECK(long_prefill.splits() == 1);
  CHECK(long_prefill.workspace_bytes() == 0);
}

}  // namespace
}  // namespace attune
