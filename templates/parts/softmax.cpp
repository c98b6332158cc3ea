#include "templates/parts/softmax.h"

#include <numbers>

#include "generator/wave.h"

namespace attune {
namespace {

// Weights reach 2^kMarginLog2, which fp16 holds with room to spare.
constexpr double kMarginLog2 = 8;

// Two chains halve the latency, and AMD still merges each pair of maxima into one instruction.
Value reduce(const Values& values, Value (*combine)(const ir::Operand&, const ir::Operand&)) {
  std::array chains = {values[0], values[1]};
  for (size_t index = 2; index < values.size(); ++index) {
    chains[index % 2] = combine(chains[index % 2], values[index]);
  }
  return combine(chains[0], chains[1]);
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(const MatrixLayout& layout, int slots, Value scale)
    : layout_(layout), scale_log2_(scale * std::numbers::log2e) {
  for (int slot = 0; slot < slots; ++slot) {
    references_.emplace_back(scale.builder().f32(kEmptyReference));
    sums_.emplace_back(scale.builder().f32(0));
  }
}

Value OnlineSoftmax::across_groups(Value value, Combine combine) const {
  for (int groups = 1; groups < layout_.groups; groups *= 2) {
    value = combine_lanes(value, groups * layout_.group_stride(), combine);
  }
  return value;
}

OnlineSoftmax::Step OnlineSoftmax::update(const Tile& scores) {
  Step step{scores};
  for (size_t slot = 0; slot < scores.size(); ++slot) {
    const Value largest = across_groups(reduce(scores[slot], ir::max), ir::max) * scale_log2_;
    const Value before = references_[slot].get();
    const Value reference = select(largest > before + kMarginLog2, largest, before);
    const Value shift = negate(reference);
    for (Value& weight : step.weights[slot]) weight = exp2(fma(weight, scale_log2_, shift));
    step.corrections.push_back(exp2(before - reference));
    references_[slot].set(reference);
    // Pinning the sum holds every weight here, where the template put it.
    sums_[slot].set(
        pin(fma(sums_[slot].get(), step.corrections[slot], reduce(step.weights[slot], ir::operator+))));
  }
  return step;
}

void OnlineSoftmax::correct(TileVar& output, const Step& step) {
  Value moved = differ(step.corrections[0], 1);
  for (Value correction : std::span(step.corrections).subspan(1)) moved = moved | differ(correction, 1);
  Builder& b = moved.builder();
  b.when(b.rarely(any_lane(moved)), [&] {
    Tile corrected = output.get();
    for (size_t slot = 0; slot < corrected.size(); ++slot) {
      for (Value& element : corrected[slot]) element = element * step.corrections[slot];
    }
    output.set(corrected);
  });
}

std::vector<RowState> OnlineSoftmax::finish(const Tile& output) const {
  std::vector<RowState> states(output.size());
  for (size_t slot = 0; slot < output.size(); ++slot) {
    states[slot] = {references_[slot].get(), across_groups(sums_[slot].get(), ir::operator+), output[slot]};
  }
  return states;
}

}  // namespace attune
