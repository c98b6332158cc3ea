// With invariant numerics a token's bits do not depend on how it is served. See random_presentation for the
// factors.
#include "tuner/verify/invariance.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/contract.h"
#include "core/digest.h"
#include "core/file.h"
#include "tuner/verify/elements.h"
#include "under_test.h"

namespace attune {
namespace {

bool is_invariant(const Kernel& kernel) { return kernel.problem.invariant(); }

void expect_none(const std::optional<std::string>& difference) {
  INFO(difference.value_or(""));
  CHECK_FALSE(difference);
}

KernelFilter like_most_models(Numerics numerics) {
  return [=](const Kernel& kernel) {
    return arithmetic_of(kernel.problem) == Problem{.causal = true, .numerics = numerics};
  };
}

// The queries end within two keys of an edge, and since they are several, most straddle it. Each draw serves
// them through `most` of the family's kernels, and the kernels take turns.
std::vector<std::string> differences_at(const Gpu& gpu, std::span<const Kernel> family,
                                        const std::vector<int>& edges, size_t most) {
  std::vector<std::string> differences;
  size_t turn = edges.front();
  for (uint64_t seed : seeds_for(gpu, family.front(), 1)) {
    for (int edge : edges) {
      std::vector<Kernel> kernels;
      while (kernels.size() < std::min(most, family.size()))
        kernels.push_back(family[turn++ % family.size()]);
      Dice dice(seed + edge);
      if (auto found = find_difference(gpu, kernels, edge + dice.pick({-1, 0, 1, 2, 2}), dice.seed())) {
        differences.push_back(*found);
      }
    }
  }
  return differences;
}

void expect_same_bits(const std::vector<int>& edges, size_t most_when_simulated) {
  for_each_family(is_invariant, [&](const Gpu& gpu, std::span<const Kernel> family) {
    const size_t most = gpu.info().simulated ? most_when_simulated : SIZE_MAX;
    CHECK_THAT(differences_at(gpu, family, edges, most), Catch::Equals(std::vector<std::string>{}));
  });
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

// It owes nothing to the makers of other cases, which may change while the contract does not.
Inputs golden_subject(const Problem& problem, Lengths lengths) {
  Inputs subject(problem, 4, 1, {lengths});
  subject.scalars.softcap = 30;
  Dice dice(1);
  const auto fill = [&](std::span<float> values, DataType dtype) {
    for (float& value : values) value = round_to(dtype, dice.between(-2048, 2048) / 1024.0F);
  };
  for (const auto& [sequence, position, head] : subject.rows()) {
    fill(subject.q(sequence, position, head), problem.dtype);
    fill(subject.bias(sequence, position, head), problem.dtype);
    subject.alibi_slopes(sequence, head) = 0.001F * head;
    subject.sinks[head] = 1.5F * head;
  }
  for (int key = 0; key < subject.shape().seqlen_kv; ++key) {
    fill(subject.k(0, key, 0), problem.kv_dtype());
    fill(subject.v(0, key, 0), problem.kv_dtype());
  }
  if (is_fp8(problem.kv_dtype())) subject.k_descale(0, 0) = subject.v_descale(0, 0) = 0.9F;
  cancel_odd_channels(subject);
  return subject;
}

std::string digest_of(const Results& results) {
  std::ostringstream text;
  text << std::hexfloat;
  for (const auto& [row, result] : results) {
    for (double channel : result.o) text << channel << ' ';
    text << result.lse << '\n';
  }
  return digest(text.str()).substr(0, 16);
}

TEST_CASE("each contract gives its golden bits", "[simulator][golden]") {
  const std::string path = ATTUNE_SOURCE_DIR "/tests/kernels/golden_digests.txt";
  std::string lines =
      "# A contract, its arithmetic, and digests of its results. Changed bits mean a new kContractVersion.\n"
      "# Then rewrite this file: ATTUNE_UPDATE_DIGESTS=1 build/bin/test-kernels '[golden]'\n";
  const bool update = std::getenv("ATTUNE_UPDATE_DIGESTS") != nullptr;
  for_each_family(is_invariant, [&](const Gpu& gpu, std::span<const Kernel> family) {
    const Kernel& kernel = *std::ranges::find_if(family, is_decode);
    const Problem arithmetic = arithmetic_of(kernel.problem);
    std::string line = kernel.contract + " " + to_string(arithmetic);
    // Many short rows show the order of a step's sum, and a few long ones that of the folds.
    for (Lengths lengths : {Lengths{64, 130}, {4, kGroupKeys + kSegmentKeys + 300}})
      line += " " + digest_of(Standard(gpu, kernel, golden_subject(arithmetic, lengths)).results());
    line += "\n";
    if (!update) CHECK_THAT(read_file(path), Catch::Contains(line));
    lines += line;
  });
  if (update) write_file(path, lines);
}

}  // namespace
}  // namespace attune
