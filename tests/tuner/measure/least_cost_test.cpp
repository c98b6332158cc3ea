#include "tuner/measure/least_cost.h"

#include <catch2/catch.hpp>

#include <set>

#include "tuner/verify/reach.h"

namespace attune {
namespace {

// With these head sizes a pair of a query and a key takes 32 operations, and each of the two 32 bytes.
constexpr Problem kSmallHeads{.head_dim = 8, .head_dim_v = 8};

std::pair<double, double> counted_query_by_query(const Problem& problem, Lengths length) {
  int pairs = 0;
  std::set<int> keys;
  for (int position = 0; position < length.q; ++position) {
    for (int key = 0; key < length.kv; ++key) {
      if (!reach_of(problem, length, position).contains(key)) continue;
      ++pairs;
      keys.insert(key);
    }
  }
  return {32 * pairs, 32 * (length.q + keys.size())};
}

TEST_CASE("the least cost is that of the keys in each query's reach, under every mix of masks") {
  Problem problem = kSmallHeads;
  problem.corner = GENERATE(Corner::kBottomRight, Corner::kTopLeft);
  problem.window_left = GENERATE(-1, 0, 2, 9);
  problem.window_right = GENERATE(-1, 0, 1, 6);
  problem.chunk = GENERATE(0, 1, 4, 7);
  problem.sink_tokens = GENERATE(0, 1, 10);
  problem = canonical(problem);
  for (int queries : {0, 1, 3, 8, 21}) {
    for (int keys : {0, 1, 4, 13, 28}) {
      INFO(to_string(problem) << " " << queries << "x" << keys);
      const Cost cost = least_cost(problem, {1, 1, 1, queries, keys});
      REQUIRE(std::pair(cost.flops, cost.bytes) == counted_query_by_query(problem, {queries, keys}));
    }
  }
}

TEST_CASE("the backward pass costs five products, and moves the gradients too") {
  constexpr Problem kBackward{.pass = Pass::kBackward};
  CHECK(least_cost(kBackward, {2, 8, 2, 100, 300}).flops == 10.0 * 2 * 8 * 100 * 300 * 128);
  // One query sees 10 of 300 keys, and every key gets its gradients.
  const Cost cost = least_cost({.head_dim = 192, .causal = true, .window_left = 9, .pass = Pass::kBackward},
                               {1, 1, 1, 1, 300});
  CHECK(cost.flops == 10 * (6 * 192 + 4 * 128));
  CHECK(cost.bytes == (2 + 10 + 300) * (192 + 128) * 2);
}

TEST_CASE("the least cost does not overflow at the largest sizes") {
  constexpr double kLength = kMaxSeqlen;
  constexpr Shape kLongest{1, 1, 1, kMaxSeqlen, kMaxSeqlen};
  Problem problem = kSmallHeads;
  CHECK(least_cost(problem, kLongest).flops == 32 * kLength * kLength);
  problem.causal = true;
  problem.chunk = 2;
  CHECK(least_cost(problem, kLongest).flops == 32 * 1.5 * kLength);
  CHECK(least_cost({.head_dim = INT32_MAX, .head_dim_v = INT32_MAX}, {}).bytes == 8.0 * INT32_MAX);
}

}  // namespace
}  // namespace attune
