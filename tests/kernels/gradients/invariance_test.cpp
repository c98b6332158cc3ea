// With invariant numerics a sequence's dQ, dK and dV do not depend on how a trainer presents it. See
// random_presentation for the factors.
#include "tuner/verify/invariance.h"

#include <catch2/catch.hpp>

#include <algorithm>

#include "../same_bits.h"

namespace attune {
namespace {

bool has_key_mask(const Kernel& kernel) { return kernel.problem.key_mask; }

TEST_CASE("no gradient bit depends on the presentation, at the edges of bands") {
  expect_same_bits({3, 64, 128}, 4);
}
TEST_CASE("no gradient bit depends on the presentation, at the edges of tiles") {
  expect_same_bits({192, 256}, 3);
}

TEST_CASE("every backward schedule passes the tuner's comparison, spilling and not") {
  for_each_family(is_invariant, [](const Gpu& gpu, std::span<const Kernel> family) {
    const Standard standard = standard_for_candidates(gpu, family.front());
    for (const Kernel& kernel : family) {
      INFO(kernel.schedule);
      expect_none(candidate_difference(gpu, standard, kernel));
    }
  });
}

TEST_CASE("a sequence's gradients are the same when padded, on its own rank, and with shuffled workgroups") {
  // Padding would move the keys that a function is asked about.
  const auto wanted = [](const Kernel& kernel) {
    return is_invariant(kernel) && !has_functions(kernel.problem);
  };
  for_each_family(wanted, [](const Gpu& gpu, std::span<const Kernel> family) {
    constexpr int kTokens = 140;
    const Kernel& plain = *std::ranges::find_if_not(family, has_key_mask);
    const Kernel& masked = *std::ranges::find_if(family, has_key_mask);
    const Standard standard(gpu, plain, make_subject(plain.problem, 4, 2, {kTokens, kTokens}, 1));
    const Placement dense{.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform};
    const Piece stranger{.stranger = Lengths{30, 30}};
    expect_none(standard.difference(
        gpu, masked, {.pieces = {{0, kTokens, 37, 0}, {0, kTokens, 0, 37}}, .heads = 2, .placement = dense}));
    expect_none(standard.difference(gpu, plain,
                                    {.pieces = {stranger, {0, kTokens}},
                                     .first_head = 2,
                                     .heads = 2,
                                     .placement = dense,
                                     .dispatch = Dispatch::kScrambled}));
  });
}

TEST_CASE("the same comparison does find that splits change the gradients of fast numerics") {
  const auto wanted = [](const Kernel& kernel) { return is_plain(kernel) && kernel.problem.head_dim == 192; };
  for_each_kernel(wanted, [](const Gpu& gpu, const Kernel& kernel) {
    const Standard standard(gpu, kernel, make_subject(kernel.problem, 2, 1, {100, 100}, 1));
    Presentation presentation = whole(standard.subject());
    CHECK_FALSE(standard.difference(gpu, kernel, presentation));
    presentation.splits = 2;
    CHECK(standard.difference(gpu, kernel, presentation));
  });
}

TEST_CASE("each contract of gradients gives its golden bits", "[simulator][golden]") {
  expect_golden_digests({.file = "gradients/golden_digests.txt",
                         .binary = "test-gradients",
                         .version = "kGradientContractVersion",
                         .kernel = any_kernel,
                         .lengths = {{270, 270}, {20, 600}}});
}

}  // namespace
}  // namespace attune
