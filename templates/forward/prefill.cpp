// Prefill: each wave owns some of the tile's rows, and all of them sweep the same keys.
#include "templates/forward/kernel.h"
#include "templates/forward/relay.h"
#include "templates/templates.h"

namespace attune {
namespace {

// A step multiplies Q by one block's K, and the previous block's weights by its V. Neither product waits for
// the other, and the softmax between them runs under the second, or under another wave's step.
void sweep_with_lag(const Variant& variant, Target& target, const Qkv& qkv, const WorkItem& work,
                    Attention& attention) {
  const Value first = work.blocks.begin;
  TileVar& output = attention.output;
  target.begin_sweep(sweep_of(work));

  target.begin_step(first);
  const Pending first_scores = target.start({}, qkv.q, qkv.k.transposed());
  target.end_step();
  const KeyBlock first_block = work.blocks.at(first);
  TileVar weights(attention.first_weights(target.finish(first_scores), first_block));

  first.builder().loop(first + 1, work.blocks.end, 1, [&](Value number) {
    target.begin_step(number);
    const Pending scores = target.start({}, qkv.q, qkv.k.transposed());
    const Pending new_output = target.start(output.get(), weights.get(), qkv.v);
    target.end_step();
    const KeyBlock block = work.blocks.at(number);
    const Tile products = target.finish(scores);
    if (variant.schedule.skips_maxima) {
      output.set(target.finish(new_output));
      return weights.set(attention.next_weights(products, block));
    }
    const Attention::Step step = attention.weigh(products, block);
    output.set(target.finish(new_output));
    weights.set(target.to_operand(step.weights));
    attention.prepare_output(step);
  });

  target.begin_step(std::nullopt);
  const Pending last_output = target.start(output.get(), weights.get(), qkv.v);
  target.end_step();
  output.set(target.finish(last_output));
}

void sweep(const Variant& variant, Target& target, const Qkv& qkv, const WorkItem& work,
           Attention& attention) {
  if (variant.schedule.lags) return sweep_with_lag(variant, target, qkv, work, attention);
  if (variant.schedule.shares_weights) return sweep_in_relay(variant, target, qkv, work, attention);
  sweep_in_order(target, sweep_of(work), [&](Value number) {
    const Pending scores = target.start({}, qkv.q, qkv.k.transposed());
    const KeyBlock block = work.blocks.at(number);
    weigh_and_add(target, attention, target.finish(scores), qkv.v, block);
  });
}

}  // namespace

void prefill(Builder& b, const Variant& variant) {
  const auto body = [&](Target& target, const Qkv& qkv, const WorkItem& work, Attention& attention) {
    const auto compute = [&] {
      b.when(work.blocks.any(), [&] { sweep(variant, target, qkv, work, attention); });
      attention.store();
    };
    // A tile with few rows takes as few waves. So a decode among prompts runs at the speed of its loads.
    b.when(target.is_needed_for(work.rows), compute,
           [&] { b.when(work.blocks.any(), [&] { target.sit_out(sweep_of(work)); }); });
  };
  build_attention(b, variant, body);
}

}  // namespace attune
