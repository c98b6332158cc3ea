// With invariant numerics a token's bits do not depend on how it is served. See random_presentation for the
// factors.
#include "tuner/verify/invariance.h"

#include <catch2/catch.hpp>

#include <algorithm>

#include "core/contract.h"
#include "same_bits.h"

namespace attune {
namespace {

KernelFilter like_most_models(Numerics numerics) {
  return [=](const Kernel& kernel) {
    return arithmetic_of(kernel.problem) == Problem{.causal = true, .numerics = numerics};
  };
}

const std::vector<int> kBlockEdges = {3, 32, 64, 128, 192, kShortSegmentKeys};
const std::vector<int> kSegmentEdges = {2 * kShortSegmentKeys, 3 * kShortSegmentKeys, 5 * kShortSegmentKeys};

TEST_CASE("no bit depends on the presentation, at block edges") { expect_same_bits(kBlockEdges, 6); }
TEST_CASE("no bit depends on the presentation, at segment edges") { expect_same_bits(kSegmentEdges, 6); }
TEST_CASE("no bit depends on the presentation, at the second group's beginning") {
  expect_same_bits({kGroupKeys, kGroupKeys + kSegmentKeys}, 3);
}
TEST_CASE("no bit depends on the presentation, at the third group's beginning") {
  expect_same_bits({2 * kGroupKeys}, 3);
}

TEST_CASE("every schedule passes the tuner's comparison, unsplit and with both kinds of partial results") {
  const auto wanted = [](const Kernel& kernel) {
    return like_most_models(Numerics::kInvariant)(kernel) && kernel.problem.page_size == 16;
  };
  for_each_family(wanted, [](const Gpu& gpu, std::span<const Kernel> family) {
    const Standard standard = standard_for_candidates(gpu, *std::ranges::find_if(family, is_decode));
    for (const Kernel& kernel : family) {
      INFO(kernel.schedule);
      expect_none(candidate_difference(gpu, standard, kernel));
    }
  });
}

TEST_CASE("the same draws do find differences with fast numerics") {
  for_each_family(like_most_models(Numerics::kFast), [](const Gpu& gpu, std::span<const Kernel> family) {
    CHECK_FALSE(differences_at(gpu, family, kBlockEdges, 6).empty());
    CHECK_FALSE(differences_at(gpu, family, kSegmentEdges, 6).empty());
    // Here only the split count changes.
    const Kernel& kernel = *std::ranges::find_if(family, is_decode);
    const Standard standard(gpu, kernel, make_subject(kernel.problem, 2, 1, {1, 2000}, 1));
    CHECK_FALSE(standard.difference(gpu, kernel, whole(standard.subject())));
    CHECK(standard.difference(gpu, kernel, {.pieces = {{0, 1}}, .splits = 3}));
  });
}

TEST_CASE("rows of a whole prefill come out the same as decodes, alone and in a batch of 64") {
  const auto wanted = [](const Kernel& kernel) {
    return like_most_models(Numerics::kInvariant)(kernel) && kernel.problem.page_size == 16;
  };
  for_each_family(wanted, [](const Gpu& gpu, std::span<const Kernel> family) {
    const Kernel& prefill = *std::ranges::find_if_not(family, is_decode);
    const Kernel& decode = *std::ranges::find_if(family, is_decode);
    const Standard standard(gpu, prefill, make_subject(prefill.problem, 8, 2, {1100, 1100}, 1));
    Presentation together{.pieces = std::vector<Piece>(64, {.stranger = Lengths{1, 40}}), .splits = 2};
    int slot = 0;
    for (int position : {63, 64, 127, 128, 511, 512, 1099}) {
      const Piece step = together.pieces[slot += 9] = {position, position + 1};
      expect_none(standard.difference(gpu, decode, {.pieces = {step}, .splits = 4}));
    }
    expect_none(standard.difference(gpu, decode, together));
  });
}

TEST_CASE("each contract gives its golden bits", "[simulator][golden]") {
  // Many short rows show the order of a step's sum, and a few long ones that of the folds.
  expect_golden_digests({.file = "golden_digests.txt",
                         .binary = "test-kernels",
                         .version = "kContractVersion",
                         .kernel = is_decode,
                         .lengths = {{64, 130}, {4, kGroupKeys + kSegmentKeys + 300}}});
}

}  // namespace
}  // namespace attune
