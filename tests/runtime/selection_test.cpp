#include "runtime/selection.h"

#include <catch2/catch.hpp>

#include "core/contract.h"
#include "core/launch_geometry.h"
#include "core/work_list.h"
#include "tests/core/sample_pack.h"

namespace attune {
namespace {

Selection choose(const Pack& pack, const Shape& shape, int compute_units = 304) {
  return select(pack, Arch::kGfx942, compute_units, kSampleProblem, shape).value();
}

TEST_CASE("a tuned shape gets its winner and its splits") {
  const Pack pack = sample_pack();
  const Selection selection = choose(pack, kSampleShape);
  CHECK(selection.match == Match::kExact);
  CHECK(selection.kernel->schedule == "tuned");
  CHECK(selection.splits == 38);
}

TEST_CASE("a kernel of another invariant contract is never taken") {
  Problem problem = kSampleProblem;
  problem.numerics = Numerics::kInvariant;
  Pack pack = sample_pack();
  for (Kernel& kernel : pack.kernels) {
    kernel.problem = problem;
    kernel.contract = "v99-gfx942-bf16-128-128";
  }
  CHECK_FALSE(select(pack, Arch::kGfx942, 304, problem, kSampleShape));
  Kernel& current = pack.kernels[pack.defaults.front()];
  current.contract = contract_name(Arch::kGfx942, problem);
  CHECK(select(pack, Arch::kGfx942, 304, problem, kSampleShape).value().kernel == &current);
}

TEST_CASE("a kernel that reads V apart serves V in K, but not the other way round") {
  Problem shared = kSampleProblem;
  shared.v_in_k = true;
  Pack pack = sample_pack();
  CHECK(select(pack, Arch::kGfx942, 304, shared, kSampleShape).value().match == Match::kNearest);
  for (Kernel& kernel : pack.kernels) kernel.problem = shared;
  CHECK_FALSE(select(pack, Arch::kGfx942, 304, kSampleProblem, kSampleShape));
}

TEST_CASE("a neighbour gets the winner, with splits for its own size") {
  const Pack pack = sample_pack();
  const Selection doubled = choose(pack, {16, 8, 2, 1, 8192});
  CHECK(doubled.match == Match::kNearest);
  CHECK(doubled.kernel->schedule == "tuned");
  CHECK(doubled.splits == 8);  // 256 workgroups, in one round.
  CHECK(choose(pack, {8, 8, 2, 1, 100}).splits == 1);
  CHECK(choose(pack, {0, 8, 2, 1, 0}).splits == 1);
  // Long caches seldom have one length.
  CHECK(choose(pack, {4096, 8, 2, 1, 8192}).splits == kDefaultList);
}

TEST_CASE("a prompt gets the tile that fills the chip best, whichever won its neighbour") {
  Pack pack{.kernels = {sample_kernel("large", 256), sample_kernel("small", 64)}, .defaults = {0, 1}};
  if (GENERATE(false, true)) pack.tuned = {{0, 304, {1, 8, 2, 1024, 1024}}};
  CHECK(choose(pack, {1, 8, 2, 700, 700}).kernel->schedule == "small");
  CHECK(choose(pack, {1, 64, 8, 16384, 16384}).kernel->schedule == "large");
}

TEST_CASE("a full call follows a tuned mix's list only if it is long enough to repay one") {
  Pack pack = sample_pack();
  for (int kernel : {0, 2}) pack.kernels[kernel].balances_splits = true;
  pack.tuned.push_back({2, 304, with_lengths(kSampleShape, {{1, 900}, {1, 300}}), listed(512)});
  const auto splits = [&](const Shape& bounds) {
    const Selection mixed = select(pack, Arch::kGfx942, 304, kSampleProblem, bounds, Batch::kMixed).value();
    return for_full_call(choose(pack, bounds), mixed, bounds).splits;
  };
  CHECK(splits({48, 8, 2, 1, 600}) > 0);
  CHECK(splits({48, 8, 2, 1, 60000}) == listed(512));
  CHECK(splits(kSampleShape) == 38);
}

TEST_CASE("nearness is by each axis, and not by the product of the sizes") {
  Pack pack = sample_pack();
  pack.tuned = {{2, 304, {256, 8, 2, 1, 128}, 1}, {0, 304, {2, 8, 2, 1, 8192}, 32}};
  CHECK(choose(pack, {1, 8, 2, 1, 32768}).tuned == &pack.tuned[1]);
}

TEST_CASE("a prefill takes the large default before a decode's winner") {
  Pack pack = sample_pack();
  const Shape decode = GENERATE(Shape{1, 8, 2, 1, 2048}, Shape{1, 71, 1, 1, 2048}, Shape{1, 32, 2, 4, 2048});
  pack.tuned = {{0, 304, decode, 2}};
  const Selection selection = choose(pack, {1, decode.heads_q, decode.heads_kv, 2048, 2048});
  CHECK(selection.match == Match::kDefault);
  CHECK(selection.kernel->schedule == "large default");
}

TEST_CASE("rows for another number of compute units are a hint, and never a hit") {
  Pack pack = sample_pack();
  pack.tuned[0].compute_units = 80;
  const Selection selection = choose(pack, kSampleShape);
  CHECK(selection.match == Match::kOtherChip);
  CHECK(selection.splits == default_splits(*selection.kernel, kSampleShape, 304));
  CHECK_THAT(to_string(selection), Catch::Contains("not tuned for this chip") && Catch::Contains("80"));

  pack.tuned.push_back({0, 304, {32, 8, 2, 1, 1024}, 4});
  CHECK(choose(pack, kSampleShape).match == Match::kNearest);
}

TEST_CASE("a winner is no hit for another type, layout, mask, numerics or architecture") {
  Pack pack = sample_pack();
  Problem other = kSampleProblem;
  SECTION("type") { other.dtype = DataType::kFp16; }
  SECTION("layout") { other = {.causal = true}; }
  SECTION("page size") { other.page_size = 32; }
  SECTION("mask") { other.causal = false; }
  SECTION("numerics") { other.numerics = Numerics::kInvariant; }
  CHECK_FALSE(select(pack, Arch::kGfx942, 304, other, kSampleShape));
  CHECK_FALSE(select(pack, Arch::kGfx950, 304, kSampleProblem, kSampleShape));
  Kernel kernel = sample_kernel("other", 16, other);
  kernel.contract = contract_name(Arch::kGfx942, other);
  pack.defaults.push_back(pack.add(kernel));
  CHECK(select(pack, Arch::kGfx942, 304, other, kSampleShape).value().match == Match::kDefault);
}

TEST_CASE("an untuned page size falls back to the kernel that reads it at run time") {
  Pack pack = sample_pack();
  Problem any = kSampleProblem, wanted = kSampleProblem;
  any.page_size = kAnyPageSize;
  wanted.page_size = 544;
  pack.tuned.push_back({pack.add(sample_kernel("any", 16, any)), 304, kSampleShape, 4});
  const Selection selection = select(pack, Arch::kGfx942, 304, wanted, kSampleShape).value();
  CHECK(selection.kernel->schedule == "any");
  CHECK(selection.match == Match::kNearest);
}

TEST_CASE("a ragged call takes a mix's winner and its list, and an even one does not") {
  Pack pack = sample_pack();
  pack.tuned = {{1, 304, {2, 8, 2, 512, 512}, 1},
                {2, 304, with_lengths(kSampleShape, {{1, 900}, {300, 300}}), listed(512)}};
  const Shape bounds{2, 8, 2, 512, 600};
  CHECK(choose(pack, bounds).splits == 1);
  const Selection ragged = select(pack, Arch::kGfx942, 304, kSampleProblem, bounds, Batch::kMixed).value();
  CHECK(ragged.tuned == &pack.tuned[1]);
  CHECK(ragged.splits == listed(512));
}

}  // namespace
}  // namespace attune
