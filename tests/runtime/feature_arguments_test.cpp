#include "runtime/feature_arguments.h"

#include <catch2/catch.hpp>

namespace attune {
namespace {

using Catch::Contains;

// A call of two sequences with 4/2 heads. Its arrays are never read, so all have one address.
class Described {
 public:
  explicit Described(const char* problem) : plan_(plan_desc(parse_problem(problem), {2, 4, 2, 1, 1})) {
    call.q.data = call.kv.k.data = memory.data();
  }

  FeatureArgs arguments() const { return feature_args(plan_, call); }
  void expect_refusal(const char* cause) const { CHECK_THROWS_WITH(arguments(), Contains(cause)); }

  alignas(16) std::array<int32_t, 4> memory{};
  Call call{.batch = 2};

 private:
  Description plan_;
};

TEST_CASE("a captured tensor is refused unless every clamped index lies within it") {
  Described given("score_mod=score+t1_f32[h,k]");
  attune_array& table = given.call.captures.tensors[1] = {given.memory.data(), {1, 9}, {400, 4}};
  const ArrayArg bound = given.arguments().tensors[1];
  CHECK(bound.sizes == std::array{1, 9, 0, 0});
  CHECK(bound.stride_bytes == std::array<int64_t, 4>{0, 4, 0, 0});

  const auto expect = [&](auto& field, auto value, const char* cause) {
    field = value;
    given.expect_refusal(cause);
  };
  SECTION("null") { expect(table.data, nullptr, "t1 is null"); }
  SECTION("empty") { expect(table.sizes[1], 0, "t1 needs from 1 to 2^31 - 1 elements"); }
  SECTION("long") { expect(table.sizes[0], int64_t{1} << 31, "t1 needs from 1 to 2^31 - 1 elements"); }
  SECTION("rank") { expect(table.sizes[2], 1, "t1 has more axes than the plan reads"); }
  SECTION("backward") { expect(table.strides_bytes[1], -4, "t1 has a negative stride"); }
  SECTION("unaligned") { expect(table.strides_bytes[1], 6, "t1 has a stride"); }
  SECTION("wide") { expect(table.strides_bytes[1], int64_t{1} << 29, "t1 spans 4 GiB or more"); }
  SECTION("unread") { expect(given.call.captures.tensors[0], table, "t0 has no meaning"); }
}

TEST_CASE("a block map has one sequence or head for all, or one for each") {
  Described given("block_queries=128,block_keys=128");
  const auto sized = [&](int sequences, int heads) {
    given.call.block_map = {given.memory.data(), {sequences, heads, 1, 1}, {4, 1}};
  };
  sized(1, 4);
  CHECK(given.arguments().block_map.stride_bytes == std::array<int64_t, 4>{0, 1, 0, 0});
  sized(2, 2);
  given.expect_refusal("block_map has fewer heads than the queries");
  sized(2, 1);
  given.call.batch = 3;
  given.expect_refusal("block_map has fewer sequences than the batch");
}

TEST_CASE("a pool's slots fit in 32 bits, and its records do not overlap") {
  Described given(
      "head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,page_size=64,sparse=tokens,cache=e4m3fn,record=v3.2,"
      "second_pool=same");
  const attune_tensor records{given.memory.data(), int64_t{64} * 656, 656};
  given.call.kv = {.k = records, .pages = 3};
  attune_second_pool& second = given.call.second_pool = {records, 5, 2, given.memory.data(), 7, 28};
  CHECK(given.arguments().pool.slots == 192);
  CHECK(given.arguments().second_pool.slots == 10);

  const auto expect = [&](auto& field, auto value, const char* cause) {
    field = value;
    given.expect_refusal(cause);
  };
  SECTION("first") { expect(given.call.kv.pages, 1 << 25, "kv.k has 2^31 slots or more"); }
  SECTION("second") { expect(second.pages, 1 << 30, "second_pool has 2^31 slots or more"); }
  SECTION("stride") { expect(second.k.token_stride_bytes, 576, "less than its records' size"); }
  SECTION("page size") { expect(second.page_size, 0, "second_pool.page_size must be from 1"); }
  SECTION("pages") { expect(second.pages, 0, "second_pool.pages must be positive"); }
  SECTION("no list") { expect(second.slots, nullptr, "second_pool.slots is null"); }
  SECTION("list's size") { expect(second.slots_size, 0, "second_pool.slots_size is 0"); }
}

}  // namespace
}  // namespace attune
