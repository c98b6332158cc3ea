#include "templates/attention/attention.h"

#include "generator/wave.h"

namespace attune::inline kernel_parts {

Attention::Attention(const Variant& variant, const Target& target, const WorkItem& work, const WavePart& part,
                     const TotalPlaces& totals)
    : part(part),
      output(Tile::zeros(part.wave.builder(), part.layout, variant.schedule.rows_per_wave,
                         variant.channels_per_wave()),
             part.layout.sum_width),
      variant_(variant),
      target_(target),
      work_(work),
      scores_(work, part.scores, part.first_row),
      mask_(work, part.scores, part.first_row, scores_.signs()),
      softmax_(variant, part.layout, scores_.magnitudes()) {
  if (variant.problem.invariant()) segments_.emplace(variant, work, part, totals);
  if (variant.problem.dropout)
    dropout_words_ = dropout_.emplace(work.sequence, part.scores).query_words(work, part.first_row);
}

Tile Attention::score(const Tile& products, const KeyBlock& block) const {
  const Value first_key = work_.blocks.first_key(block) + part.first_key;
  return mask_.apply(scores_.apply(products, first_key), first_key, block.is_full);
}

Value Attention::restarts_at(Value block) const {
  return segments_ ? segments_->begins_at(block) : block.builder().constant(ir::kBool, 0);
}

Attention::Step Attention::weigh(const Tile& products, const KeyBlock& block) {
  const Value restarts = restarts_at(block.number);
  Step step{softmax_.update(score(products, block), restarts), block.number, restarts};
  step.weights = drop(step.weights, block);
  return step;
}

Tile Attention::first_weights(const Tile& products, const KeyBlock& block) {
  const Step step{softmax_.update(score(products, block), block.number.builder().constant(ir::kBool, 1))};
  return target_.to_operand(drop(step.weights, block));
}

Tile Attention::next_weights(const Tile& products, const KeyBlock& block) {
  if (!variant_.schedule.skips_maxima) {
    const Step step = weigh(products, block);
    prepare_output(step);
    return target_.to_operand(step.weights);
  }
  return softmax_.update_hopefully(
      score(products, block), [&](const Tile& weights) { return target_.to_operand(weights); },
      [&](const Values& corrections) { correct_output(corrections); });
}

void Attention::correct_output(const Values& corrections) {
  Tile corrected = output.get();
  for (int lane_row = 0; lane_row < part.lane_rows; ++lane_row) {
    for (Value& element : corrected[lane_row]) element = element * corrections[lane_row];
  }
  output.set(corrected);
}

Tile Attention::drop(const Tile& weights, const KeyBlock& block) const {
  if (!dropout_) return weights;
  return dropout_->apply(weights, dropout_words_, work_.blocks.first_key(block) + part.first_key,
                         [](Value weight) { return weight.builder().f32(0); });
}

void Attention::prepare_output(const Step& step) {
  Builder& b = step.block.builder();
  // Rare: a row's reference moved, or a new invariant segment begins. Both rescale the output.
  b.when(b.rarely(step.moved), [&] {
    if (segments_ && step.restarts) {
      b.when(*step.restarts, [&] {
        segments_->take(softmax_.finish(step.progress_before, target_.in_order(output.get())), step.block);
      });
    }
    correct_output(step.corrections);
  });
}

void Attention::store() {
  const std::vector<RowState> last = states();
  if (segments_) return segments_->take_last(last);
  // The pin hides that these addresses have terms in common with Q's. The compiler would otherwise keep those
  // terms in registers throughout the sweep.
  const Value lane = pin(lane_index(part.wave.builder()));
  for (int lane_row = 0; lane_row < part.lane_rows; ++lane_row) {
    store_row(work_, part.row(work_, lane, lane_row), last[lane_row], channels_of(variant_, part, lane));
  }
}

}  // namespace attune::inline kernel_parts
