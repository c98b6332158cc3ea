// What a target refuses or avoids. Whether its products are right is tested in tests/kernels.
#include "templates/tile/target.h"

#include <catch2/catch.hpp>

namespace attune {
namespace {

using Catch::Contains;

TEST_CASE("a product that cannot be built is refused, with the line that asked for it") {
  const Arch arch = GENERATE(Arch::kGfx942, Arch::kGfx950, Arch::kSm90a);
  const TargetSpec spec{.arch = arch,
                        .type = DataType::kBf16,
                        .waves = 4,
                        .rows = 64,
                        .rows_per_wave = 16,
                        .matrix_rows = 16,
                        .block_rows = 64,
                        .stages = 1,
                        .streams = {{DataType::kBf16, 64, 64}}};
  const Plan plan = make_plan(spec);
  const Occupancy needs = occupancy(spec, plan, {plan.tile_bytes(spec.stages), 64});
  Builder b(arch);
  b.kernel({"probe", needs.threads, 8, needs.shared_bytes}, [&] {
    const std::unique_ptr<Target> target = make_target(b, spec, needs);
    const Tile sum = Tile::zeros(b, plan.layout, 16, 64), left = target->to_operand(sum);
    const Operand right = target->block(0).transposed();
    CHECK_THROWS_WITH(target->start(sum, sum, right), Contains("target_test.cpp") && Contains("to_operand"));
    CHECK_THROWS_WITH(target->start(sum, left, left), Contains("right factor must be a stream's block"));
    CHECK_THROWS_WITH(target->start(sum, Operand(left).transposed(), right), Contains("only a block"));
    CHECK_THROWS_WITH(target->start(Tile::zeros(b, plan.layout, 16, 32), left, right), Contains("shapes"));
    CHECK_THROWS_WITH(target->start(sum, left, target->block(0)), Contains("not stored for"));
  });
}

// Only a real GPU shows the fault itself, in test-tiles.
TEST_CASE("wgmma takes a held matrix from registers only if a stream lags, for the sake of ptxas") {
  const HeldSpec held{DataType::kBf16, 64, 64, /*in_registers=*/true};
  const auto in_registers = [&](int matrix_rows, int lag) {
    const StreamSpec second{.type = DataType::kBf16, .columns = 64, .padded_columns = 64, .lag = lag};
    return make_plan({.arch = Arch::kSm90a,
                      .type = DataType::kBf16,
                      .waves = 4,
                      .rows = 64,
                      .rows_per_wave = 16,
                      .matrix_rows = matrix_rows,
                      .block_rows = 64,
                      .stages = 2,
                      .streams = {{DataType::kBf16, 64, 64}, second},
                      .held = {held}})
        .in_registers(held);
  };
  CHECK_FALSE(in_registers(kWgmmaRows, /*lag=*/0));
  CHECK(in_registers(kWgmmaRows, /*lag=*/1));
  CHECK(in_registers(/*matrix_rows=*/16, /*lag=*/0));
}

}  // namespace
}  // namespace attune
