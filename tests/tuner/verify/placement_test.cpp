#include "tuner/verify/placement.h"

#include <catch2/catch.hpp>

#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

// A buffer's bytes, of which each may be claimed once.
class Claims {
 public:
  explicit Claims(uint64_t size_bytes) : taken_(size_bytes) {}

  bool claim(uint64_t offset_bytes, int size_bytes, Layout::Runs runs = {}) {
    const int run_bytes = runs.bytes == 0 ? size_bytes : runs.bytes;
    for (int byte = 0; byte < size_bytes; ++byte) {
      if (taken_.at(offset_bytes + byte / run_bytes * runs.stride_bytes + byte % run_bytes)++ != 0)
        return false;
    }
    return true;
  }

 private:
  std::vector<uint8_t> taken_;
};

TEST_CASE("in every layout, no two rows overlap and all lie inside their buffers") {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Problem problem = random_problem(Arch::kGfx942, seed);
    problem.head_dim = 32;
    problem.head_dim_v = 24;
    const Inputs inputs(problem, 4, 2, {{2, 37}, {1, 0}, {3, 5}});
    Dice dice(seed);
    const Placement placement = random_placement(problem, 3, dice);
    INFO(to_string(problem) << " " << to_string(placement));
    const Layout layout(inputs, placement);
    Claims q(layout.q_bytes), o(layout.o_bytes), lse(layout.lse_bytes), k(layout.k_bytes), v(layout.v_bytes);
    bool disjoint = true;
    for (const Row& row : inputs.rows()) {
      disjoint &= q.claim(layout.query_offset(layout.call.q, row), 32 * element_bytes(problem.dtype)) &&
                  o.claim(layout.query_offset(layout.call.o, row), 48) &&
                  lse.claim(layout.lse_offset(row), 4);
    }
    const int entry_bytes = element_bytes(problem.kv_dtype());
    for (int sequence = 0; sequence < 3; ++sequence) {
      for (int row = 0; row < inputs.lengths()[sequence].kv * 2; ++row) {
        if (!layout.holds(sequence, row / 2)) continue;
        disjoint &= k.claim(layout.key_offset(sequence, row / 2, row % 2), 32 * entry_bytes, layout.k_runs);
        if (problem.v_in_k) continue;
        disjoint &=
            (layout.v_shares_k_buffer ? k : v)
                .claim(layout.value_offset(sequence, row / 2, row % 2), 24 * entry_bytes, layout.v_runs);
      }
    }
    REQUIRE(disjoint);
  }
}

TEST_CASE("vectorized and classic pages are those of AITER and vLLM") {
  const Inputs inputs({.head_dim = 32,
                       .head_dim_v = 32,
                       .kv = KvStorage::kPaged,
                       .page_size = 16,
                       .layout = KvLayout::kVectorized},
                      2, 2, {{1, 16}});
  const Layout vectorized(inputs, {.pages = {{0}}}), classic(inputs, {.pages = {{0}}, .classic = true});
  // Head 1 and token 11: [head, channel / 8, token, 8], [head, token / 8, channel, 8] and [head, channel,
  // token].
  CHECK(vectorized.key_offset(0, 11, 1) == 2 * (32 * 16 + 11 * 8));
  CHECK(vectorized.k_runs.stride_bytes == 2 * 16 * 8);
  CHECK(vectorized.value_offset(0, 11, 1) == 2 * (32 * 16 + 32 * 8 + 3));
  CHECK(vectorized.v_runs.stride_bytes == 2 * 8);
  CHECK(classic.value_offset(0, 11, 1) == 2 * (32 * 16 + 11));
  CHECK(classic.v_runs.stride_bytes == 2 * 16);
}

TEST_CASE("a page wholly behind the window has an invalid id, unless it holds a sink token") {
  const Inputs inputs(
      {.kv = KvStorage::kPaged, .page_size = 4, .causal = true, .window_left = 3, .sink_tokens = 5}, 1, 1,
      {{2, 23}});
  const Layout layout(inputs, {});
  std::string held;
  for (int key = 0; key < 23; ++key) held += layout.holds(0, key) ? 'x' : '.';
  CHECK(held == "xxxxxxxx........xxxxxxx");
}

}  // namespace
}  // namespace attune
