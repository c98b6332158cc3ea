#include "core/backward_geometry.h"

#include <catch2/catch.hpp>

#include <map>
#include <random>

#include "core/contract.h"
#include "core/error.h"
#include "core/integer.h"

namespace attune {
namespace {

constexpr int kComputeUnits = 132;

Kernel spilling_kernel(const Problem& problem) {
  Kernel kernel{
      .problem = with_pass(problem, Pass::kBackward), .rows_per_workgroup = 128, .keys_per_workgroup = 128};
  for (Role role : roles_of(kernel.problem, /*spills_scores=*/true)) kernel.entries[role].threads = 384;
  return kernel;
}

TEST_CASE("passes take each band of each chain once, from the last, and stay within their scratch") {
  std::mt19937 random(GENERATE(range(0, 200)));
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  const int channels = 64 << below(3), heads_kv = 1 + below(4);
  const Kernel kernel =
      spilling_kernel({.head_dim = channels, .head_dim_v = channels, .causal = below(2) == 0});
  const Shape shape{1 + below(6), heads_kv << below(3), heads_kv, 1 + below(6000), 1 + below(6000)};
  const int64_t scratch_bytes = int64_t{1} << (22 + below(11));
  const BackwardGeometry geometry(kernel, kComputeUnits, {shape}, 1 + below(4), scratch_bytes,
                                  Spilling::kIfPossible);
  INFO(to_string(kernel.problem) << " " << to_string(shape) << ", " << scratch_bytes << " bytes");

  const int64_t room = std::min(scratch_bytes, kMaxBackwardScratchBytes);
  const int bands =
      ceil_div(shape.seqlen_q, band_queries(kernel.problem)) * shape.group_size() / geometry.splits();
  std::map<int, int> bands_left;
  BackwardArgs args;
  geometry.for_each_launch(args, /*scratch=*/0, [&](Role role, uint32_t /*workgroups*/) {
    const ItemsArg& items = args.items;
    if (role == Role::kQueryGradients || role == Role::kSpilledQueryGradients || args.folded_splits > 0)
      return;
    if (geometry.splits() > 1 || args.first_band > 0) {
      const int64_t keys = int64_t{items.chains} * items.tiles * kernel.keys_per_workgroup;
      CHECK(keys * partial_gradient_bytes(kernel.problem) <=
            (geometry.spills() ? static_cast<int64_t>(args.spill) : room));
    }
    const int64_t rows = int64_t{items.chains} * args.spill_tiles * spilled_tile_rows(kernel.problem);
    CHECK(static_cast<int64_t>(args.spill) + rows * args.spill_keys * 2 <= room);
    for (int chain = items.first_chain; chain < items.first_chain + items.chains; ++chain) {
      const auto [left, is_first] = bands_left.try_emplace(chain, std::max(args.end_band, bands));
      CHECK((is_first == (args.is_first_pass != 0) && left->second == args.end_band));
      left->second = args.first_band;
    }
  });
  CHECK(std::ssize(bands_left) == shape.batch * heads_kv * geometry.splits());
  CHECK(std::ranges::all_of(bands_left, [](const auto& chain) { return chain.second == 0; }));
}

TEST_CASE("a call spills where that pays: a large dense batch with room") {
  const Kernel kernel = spilling_kernel({.causal = true});
  const auto spills = [&](const BackwardSize& size, int64_t scratch_bytes) {
    return BackwardGeometry(kernel, kComputeUnits, size, 1, scratch_bytes, Spilling::kIfFaster).spills();
  };
  const Shape step{4, 32, 8, 4096, 4096};
  CHECK(spills({step}, kMaxBackwardScratchBytes));
  CHECK_FALSE(spills({step}, 32 << 20));
  CHECK_FALSE(spills({.shape = step, .packed_q = true, .packed_kv = true}, kMaxBackwardScratchBytes));
  CHECK(BackwardGeometry::most_scratch_bytes(kernel, {64, 128, 8, 1 << 20, 1 << 20}, 4) ==
        kMaxBackwardScratchBytes);
}

TEST_CASE("few key tiles split a KV head's query heads, except in invariant mode") {
  const Shape few{1, 6, 1, 8192, 8192};
  CHECK(default_backward_splits(spilling_kernel({}), few, kComputeUnits) == 2);
  CHECK(default_backward_splits(spilling_kernel({.causal = true}), few, kComputeUnits) == 6);
  CHECK(default_backward_splits(spilling_kernel({.causal = true}), {4, 32, 8, 4096, 4096}, kComputeUnits) ==
        1);
  CHECK(default_backward_splits(spilling_kernel({.numerics = Numerics::kInvariant}), few, kComputeUnits) ==
        1);
  CHECK(usable_backward_splits({}, few, 5) == 3);
}

TEST_CASE("a backward call with too many tiles is refused before any launch") {
  const BackwardSize size{{1 << 16, 64, 64, 4096, 4096}};
  CHECK_THROWS_AS(BackwardGeometry(spilling_kernel({}), kComputeUnits, size, 1, 0, Spilling::kNever),
                  InputError);
}

}  // namespace
}  // namespace attune
