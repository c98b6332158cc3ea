// Prefill: each wave owns some of the tile's rows, and all of them sweep the same keys.
#include "templates/parts/attention.h"
#include "templates/targets/footprint.h"
#include "templates/targets/target.h"
#include "templates/templates.h"

namespace attune {
namespace {

// A step multiplies Q by one block's K, and the previous block's weights by its V. Neither product waits for
// the other, and the softmax between them runs under the second, or under another wave's step.
void sweep(Target& target, const Work& work, Attention& attention) {
  Builder& b = work.split.builder();
  TileVar& output = attention.output;
  target.start(work);

  target.begin_step(work.blocks.begin);
  target.start_scores();
  target.end_step();
  TileVar weights(
      target.to_operand(attention.weigh(target.finish_scores(), work.blocks.begin).softmax.weights));

  b.loop(work.blocks.begin + 1, work.blocks.end, 1, [&](Value block) {
    target.begin_step(block);
    target.start_scores();
    target.start_output(output.get(), weights.get(), 0);
    target.end_step();
    const Attention::Step step = attention.weigh(target.finish_scores(), block);
    output.set(target.finish_output());
    weights.set(target.to_operand(step.softmax.weights));
    attention.prepare_output(step);
  });

  target.begin_step(std::nullopt);
  target.start_output(output.get(), weights.get(), 0);
  target.end_step();
  output.set(target.finish_output());
}

}  // namespace

void prefill(Builder& b, const Variant& variant) {
  build_attention(b, variant, [&](Target& target, const Work& work) {
    Attention attention(variant, work, target.part, footprint(variant).group_place);
    b.when(work.has_keys, [&] { sweep(target, work, attention); });
    attention.store();
  });
}

}  // namespace attune
