// Products by mma.sync: each wave on its own, with all operands in registers.
#include <fmt/format.h>

#include <array>

#include "templates/tile/hopper/pipeline.h"

namespace attune::inline kernel_parts {
namespace {

class HopperMma final : public HopperPipeline {
 public:
  using HopperPipeline::HopperPipeline;

  void end_step() override {}

 private:
  void multiply(Pending& product) override {
    const int rows = spec.rows_per_wave, columns = product.right.outer().count;
    Tile sum = product.sum ? *product.sum : Tile::zeros(b, plan.layout, rows, columns);
    const Stored right = stored(product.right);
    const Value right_origin = fragment_origin(right);
    const Tile* tile = in_registers(product.left);
    const Value left_origin = tile ? Value() : fragment_origin(stored(product.left));
    for (int slab = 0; slab < slabs(product.right); ++slab) {
      std::vector<Values> left;
      for (int row = 0; row < rows; row += 16) {
        left.push_back(tile ? fragment_of(*tile, row, slab)
                            : load_fragment(stored(product.left), left_origin, row, slab));
      }
      for (int column = 0; column < columns; column += 16) {
        const Values words = load_fragment(right, right_origin, column, slab);
        for (int row = 0; row < rows; row += 16) {
          mma(sum, row, column, left[row / 16], words[0], words[2]);
          mma(sum, row, column + 8, left[row / 16], words[1], words[3]);
        }
      }
    }
    free_blocks(product);
    product.sum = sum;
  }

  Tile await(const Pending& product, int /*later*/) override { return *product.sum; }

  // Adds to the 16 x 8 part of `sum` at a row and a column, over one slab.
  void mma(Tile& sum, int row, int column, const Values& left, Value right_low, Value right_high) const {
    const std::array<Value*, 4> four = {&sum[row / 8][column / 4], &sum[row / 8][column / 4 + 1],
                                        &sum[row / 8 + 1][column / 4], &sum[row / 8 + 1][column / 4 + 1]};
    const bool fp16 = spec.type == DataType::kFp16;
    Values operands = {left[0], left[1], left[2], left[3], right_low, right_high};
    for (Value& operand : operands) operand = operand.bits_as(fp16 ? ir::kF16[2] : ir::kI32);
    for (const Value* element : four) operands.push_back(*element);
    const char* form = is_fp8(spec.type) ? "k32.row.col.f32.e4m3.e4m3.f32"
                       : fp16            ? "k16.row.col.f32.f32"
                                         : "k16.row.col.bf16";
    const Values results =
        b.intrinsic(fmt::format("llvm.nvvm.mma.m16n8{}", form), Builder::Types(4, ir::kF32), operands);
    for (size_t index = 0; index < four.size(); ++index) *four[index] = results[index];
  }
};

}  // namespace

std::unique_ptr<Target> make_hopper_mma(Builder& b, const TargetSpec& spec, const Occupancy& occupancy) {
  return std::make_unique<HopperMma>(b, spec, occupancy);
}

}  // namespace attune::inline kernel_parts
