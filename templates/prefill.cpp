// Prefill: each wave owns some of the tile's rows, and all of them sweep the same keys.
#include "generator/wave.h"
#include "templates/parts/epilogue.h"
#include "templates/parts/mask.h"
#include "templates/parts/softmax.h"
#include "templates/targets/target.h"
#include "templates/templates.h"

namespace attune {
namespace {

// A step multiplies Q by one block's K, and the previous block's weights by its V. Neither product waits for
// the other, and the softmax between them runs under the second, or under another wave's step.
void sweep(Target& target, const Work& work, const Schedule& schedule, OnlineSoftmax& softmax,
           TileVar& output) {
  Builder& b = work.split.builder();
  target.start(work);
  const Mask mask(work, target.layout(), target.wave() * schedule.rows_per_wave, target.slots());
  const auto weigh = [&](Value block) {
    return softmax.update(mask.apply(target.finish_scores(), block * schedule.keys_per_block));
  };

  target.begin_step(work.blocks.begin);
  target.start_scores();
  target.end_step();
  TileVar weights(target.to_operand(weigh(work.blocks.begin).weights));

  b.loop(work.blocks.begin + 1, work.blocks.end, 1, [&](Value block) {
    target.begin_step(block);
    target.start_scores();
    target.start_output(output.get(), weights.get());
    target.end_step();
    const OnlineSoftmax::Step step = weigh(block);
    output.set(target.finish_output());
    weights.set(target.to_operand(step.weights));
    OnlineSoftmax::correct(output, step);
  });

  target.begin_step(std::nullopt);
  target.start_output(output.get(), weights.get());
  target.end_step();
  output.set(target.finish_output());
}

}  // namespace

void prefill(Builder& b, const Problem& problem, const Schedule& schedule) {
  build_attention(b, {b.arch(), problem, schedule}, [&](Target& target, const Work& work) {
    const MatrixLayout layout = target.layout();
    OnlineSoftmax softmax(layout, target.slots(), Mask::positive_scale(b));
    TileVar output = target.zero_output();
    b.when(work.has_keys, [&] { sweep(target, work, schedule, softmax, output); });

    const Value lane = lane_index(b);
    const Channels channels{layout.first_column(lane), layout.run, layout.run * layout.groups,
                            layout.group_stride()};
    const std::vector<RowState> states = softmax.finish(output.get());
    for (int slot = 0; slot < target.slots(); ++slot) {
      const Row row = work.row(target.wave() * schedule.rows_per_wave + layout.row(lane, slot));
      store_row(problem, work, row, states[slot], channels);
    }
  });
}

}  // namespace attune
