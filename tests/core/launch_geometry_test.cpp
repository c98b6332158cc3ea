#include "core/launch_geometry.h"

#include <catch2/catch.hpp>

namespace attune {
namespace {

const Kernel kKernel{.threads = 256, .rows_per_workgroup = 16, .keys_per_block = 64};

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

}  // namespace
}  // namespace attune
