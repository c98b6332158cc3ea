// Decode: the tile is the few rows that share a KV head. Each wave takes its own part of every block of keys,
// and the waves' results are folded at the end.
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/parts/epilogue.h"
#include "templates/parts/mask.h"
#include "templates/parts/softmax.h"
#include "templates/parts/wave_states.h"
#include "templates/targets/target.h"
#include "templates/templates.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

void sweep(Target& target, const Work& work, const Schedule& schedule, OnlineSoftmax& softmax,
           TileVar& output) {
  Builder& b = work.split.builder();
  target.start(work);
  const Mask mask(work, target.layout(), b.i32(0), target.slots());
  b.loop(work.blocks.begin, work.blocks.end, 1, [&](Value block) {
    const Value first_key = block * schedule.keys_per_block + target.wave() * schedule.keys_per_wave();
    target.begin_step(block);
    target.start_scores();
    const OnlineSoftmax::Step step = softmax.update(mask.apply(target.finish_scores(), first_key));
    OnlineSoftmax::correct(output, step);
    target.start_output(output.get(), target.to_operand(step.weights));
    target.end_step();
    output.set(target.finish_output());
  });
}

void share_states(Target& target, const WaveStates& shared, const std::vector<RowState>& states) {
  Builder& b = states[0].sum.builder();
  const MatrixLayout layout = target.layout();
  const Value lane = lane_index(b);
  for (int slot = 0; slot < target.slots(); ++slot) {
    const RowState& state = states[slot];
    const Value row = target.wave() * shared.wave_bytes + layout.row(lane, slot) * shared.row_bytes;
    const Value first = row + layout.first_column(lane) * kFloatBytes;
    for (size_t element = 0; element < state.output.size(); element += layout.run) {
      b.store_shared(first + layout.column_offset(element) * kFloatBytes,
                     concat(std::span(state.output).subspan(element, layout.run)));
    }
    b.when(equal(layout.group(lane), 0),
           [&] { b.store_shared(row + shared.stats_offset_bytes, concat({state.reference, state.sum})); });
  }
}

RowState fold_waves(const WaveStates& shared, int waves, Value row, const Channels& channels) {
  Builder& b = row.builder();
  std::vector<RowState> parts;
  for (int wave = 0; wave < waves; ++wave) {
    const Value first = row * shared.row_bytes + wave * shared.wave_bytes;
    const Value stats = b.load_shared(ir::kF32[2], first + shared.stats_offset_bytes);
    const Value output = b.load_shared(ir::kF32[channels.run], first + channels.first * kFloatBytes);
    parts.push_back({stats.element(0), stats.element(1), output.elements()});
  }
  return fold(parts);
}

}  // namespace

void decode(Builder& b, const Problem& problem, const Schedule& schedule) {
  build_attention(b, {b.arch(), problem, schedule}, [&](Target& target, const Work& work) {
    OnlineSoftmax softmax(target.layout(), target.slots(), Mask::positive_scale(b));
    TileVar output = target.zero_output();
    b.when(work.has_keys, [&] { sweep(target, work, schedule, softmax, output); });

    // The states take the place of the staged blocks.
    const WaveStates shared(problem, schedule);
    target.barrier();
    share_states(target, shared, softmax.finish(output.get()));
    target.barrier();

    const int lanes = wave_size(b.arch());
    const int pieces_per_row = problem.head_dim_v / kCombineChannels;
    const Value thread = target.wave() * lanes + lane_index(b);
    b.loop(thread, work.rows * pieces_per_row, schedule.waves * lanes, [&](Value piece) {
      const Value row = piece / pieces_per_row;
      const Channels channels{piece % pieces_per_row * kCombineChannels, kCombineChannels};
      store_row(problem, work, work.row(row), fold_waves(shared, schedule.waves, row, channels), channels);
    });
  });
}

}  // namespace attune
