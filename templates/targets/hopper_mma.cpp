// Products by mma.sync: each wave on its own, with all operands in registers.
#include <fmt/format.h>

#include "templates/targets/hopper.h"
#include "templates/targets/hopper_pipeline.h"

namespace attune {
namespace {

class HopperMma final : public HopperPipeline {
 public:
  using HopperPipeline::HopperPipeline;

  void start(const Work& /*work*/) override { query_operands_ = take_queries(); }
  void begin_step(std::optional<Value> /*block*/) override {}
  void end_step() override {}
  Tile finish_scores() override { return result_; }
  Tile finish_output() override { return result_; }

  void start_scores() override {
    keys.wait_until_full();
    const Value first = matrix_origin(plan.keys, keys.offset(), first_key());
    const int key_count = variant.schedule.keys_per_wave();
    Tile scores(slots(), Values(key_count / layout().groups, b.f32(0)));
    for (int channel = 0; channel < variant.problem.head_dim; channel += 16) {
      for (int key = 0; key < key_count; key += 16) {
        const Values right = load_matrix(plan.keys, first, key, channel, false);
        for (int row = 0; row < variant.schedule.rows_per_wave; row += 16) {
          const Values& left = query_operands_[row / 16][channel / 16];
          mma(scores, row, key, left, right[0], right[2]);
          mma(scores, row, key + 8, left, right[1], right[3]);
        }
      }
    }
    keys.release();
    result_ = scores;
  }

  void start_output(const Tile& output, const Tile& weights) override {
    values.wait_until_full();
    const Value first = matrix_origin(plan.values, values.offset(), first_key());
    Tile sums = output;
    for (int key = 0; key < variant.schedule.keys_per_wave(); key += 16) {
      for (int channel = 0; channel < variant.problem.head_dim_v; channel += 16) {
        const Values right = load_matrix(plan.values, first, key, channel, true);
        for (int row = 0; row < variant.schedule.rows_per_wave; row += 16) {
          const Values left = weight_operand(weights, row, key);
          mma(sums, row, channel, left, right[0], right[1]);
          mma(sums, row, channel + 8, left, right[2], right[3]);
        }
      }
    }
    values.release();
    result_ = sums;
  }

 private:
  // Adds to the 16 x 8 part of `sums` at a row and a column, over a depth of 16.
  void mma(Tile& sums, int row, int column, const Values& left, Value right_low, Value right_high) const {
    const std::array<Value*, 4> part = {&sums[row / 8][column / 4], &sums[row / 8][column / 4 + 1],
                                        &sums[row / 8 + 1][column / 4], &sums[row / 8 + 1][column / 4 + 1]};
    const bool bf16 = variant.problem.dtype == DataType::kBf16;
    Values operands = {left[0], left[1], left[2], left[3], right_low, right_high};
    for (Value& operand : operands) operand = operand.bits_as(bf16 ? ir::kI32 : ir::kF16[2]);
    for (const Value* sum : part) operands.push_back(*sum);
    const Values results =
        b.intrinsic(fmt::format("llvm.nvvm.mma.m16n8k16.row.col.{}", bf16 ? "bf16" : "f32.f32"),
                    Builder::Types(4, ir::kF32), operands);
    for (size_t index = 0; index < part.size(); ++index) *part[index] = results[index];
  }

  std::vector<std::vector<Values>> query_operands_;
  Tile result_;
};

}  // namespace

std::unique_ptr<Target> make_hopper_mma(Builder& b, const Variant& variant) {
  return std::make_unique<HopperMma>(b, variant);
}

}  // namespace attune
