#include "core/work_list.h"

#include <catch2/catch.hpp>

#include "tests/core/sample_pack.h"

namespace attune {
namespace {

TEST_CASE("a list for 256 sequences, 16K tokens and a bound of 128K takes at most 256 MiB") {
  Kernel kernel = sample_kernel("any", GENERATE(16, 128, 192, 256));
  kernel.workgroups_per_unit = GENERATE(1, 4);
  const ListGeometry list(kernel, {256, 32, 8, 16384, 131072}, 16384, kDefaultList, GENERATE(132, 256, 304));
  CHECK(list.list_bytes() + list.workspace_bytes() <= uint64_t{256} << 20);
  CHECK(list.holds(256, 16384));
}

TEST_CASE("a list has room for the most tiles that a call's tokens can make") {
  const ListGeometry list(sample_kernel("any", 128), {3, 4, 1, 100, 100}, 100, kUnsplitList, 304);
  // 33, 33 and 34 tokens of four rows each make two tiles each.
  CHECK(list.most_items(3, 100) == 6);
  CHECK(list.workspace_bytes() == 0);
  CHECK_FALSE(list.holds(3, 200));
  CHECK(list.most_items(3, 0) == 0);
}

}  // namespace
}  // namespace attune
