// Decode: the tile is the few rows that share a KV head. Each team of waves takes its own part of every block
// of keys, and the teams' results are folded at the end.
#include "core/contract.h"
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/parts/attention.h"
#include "templates/parts/wave_states.h"
#include "templates/targets/exchange.h"
#include "templates/targets/footprint.h"
#include "templates/templates.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

void step_alone(Target& target, Attention& attention, Value block) {
  const Attention::Step step = attention.weigh(target.finish_scores(), block);
  attention.prepare_output(step);
  target.start_output(attention.output.get(), target.to_operand(step.softmax.weights), 0);
  attention.output.set(target.finish_output());
}

// Each row of each tile, side by side.
Tile joined(std::span<const Tile> tiles, size_t rows) {
  Tile all(rows);
  for (const Tile& tile : tiles) {
    for (size_t row = 0; row < rows; ++row)
      all[row].insert(all[row].end(), tile[row].begin(), tile[row].end());
  }
  return all;
}

Tile last_rows(std::span<const Tile> tiles) {
  Tile rows;
  for (const Tile& tile : tiles) rows.push_back(tile.back());
  return rows;
}

// Invariant numerics take the keys strictly in order. But only the references and the output's sums depend on
// the keys before, so the waves can weigh successive keys at once, and then divide the channels.
void step_together(const Variant& variant, Target& target, Attention& attention, Value block) {
  Builder& b = block.builder();
  OnlineSoftmax& softmax = attention.softmax();
  const int waves = variant.schedule.waves;
  const int waves_per_step = step_keys(variant.arch, variant.problem) / variant.schedule.keys_per_wave();
  const auto of_step = [&](const std::vector<Tile>& each_wave, int step) {
    return std::span(each_wave).subspan(step * waves_per_step, waves_per_step);
  };
  const Footprint needs = footprint(variant);
  const Tile scores = attention.score(target.finish_scores(), block);
  target.barrier();
  const std::vector<Tile> maxima =
      exchange_among_waves(target, waves, needs.maxima_offset_bytes, {softmax.maxima(scores)});

  std::vector<Attention::Step> steps(waves / waves_per_step, {block});
  steps[0].restarts = attention.restarts_at(block);
  Tile frame = softmax.frame();
  for (int step = 0; step < std::ssize(steps); ++step) {
    steps[step].softmax = softmax.follow(last_rows(of_step(maxima, step)),
                                         steps[step].restarts.value_or(b.constant(ir::kBool, 0)));
    const Value reached = target.part.wave >= step * waves_per_step;
    const Tile now = softmax.frame();
    for (size_t slot = 0; slot < frame.size(); ++slot) {
      for (size_t index = 0; index < frame[slot].size(); ++index) {
        frame[slot][index] = select(reached, now[slot][index], frame[slot][index]);
      }
    }
  }

  const Tile weights = softmax.weights_in(frame, scores);
  Tile own = target.to_operand(weights);
  own.push_back(softmax.sums_of(weights));
  const std::vector<Tile> all = exchange_among_waves(target, waves, needs.weights_offset_bytes, own);
  for (int step = 0; step < std::ssize(steps); ++step) {
    softmax.count(steps[step].softmax, last_rows(of_step(all, step)));
    attention.prepare_output(steps[step]);
    target.start_output(attention.output.get(), joined(of_step(all, step), weights.size()), step);
    attention.output.set(target.finish_output());
  }
}

void sweep(const Variant& variant, Target& target, const Work& work, Attention& attention) {
  target.start(work);
  work.split.builder().loop(work.blocks.begin, work.blocks.end, 1, [&](Value block) {
    target.begin_step(block);
    target.start_scores();
    variant.schedule.shares_weights ? step_together(variant, target, attention, block)
                                    : step_alone(target, attention, block);
    target.end_step();
  });
}

void share_states(const WavePart& part, const WaveStates& shared, const std::vector<RowState>& states) {
  Builder& b = part.team.builder();
  const MatrixLayout& layout = part.layout;
  const Value lane = lane_index(b), channel = part.first_channel + layout.first_column(lane);
  for (int slot = 0; slot < part.slots; ++slot) {
    const RowState& state = states[slot];
    const Value row = part.team * shared.team_bytes + layout.row(lane, slot) * shared.row_bytes;
    for (size_t element = 0; element < state.output.size(); element += layout.run) {
      b.store_shared(row + (channel + layout.column_offset(element)) * kFloatBytes,
                     concat(std::span(state.output).subspan(element, layout.run)));
    }
    b.when(equal(channel, 0),
           [&] { b.store_shared(row + shared.stats_offset_bytes, concat({state.reference, state.sum})); });
  }
}

RowState fold_teams(const WaveStates& shared, int teams, Value row, const Channels& channels) {
  Builder& b = row.builder();
  std::vector<RowState> parts;
  for (int team = 0; team < teams; ++team) {
    const Value first = row * shared.row_bytes + team * shared.team_bytes;
    const Value stats = b.load_shared(ir::kF32[2], first + shared.stats_offset_bytes);
    const Value output = b.load_shared(ir::kF32[channels.run], first + channels.first * kFloatBytes);
    parts.push_back({stats.element(0), stats.element(1), output.elements()});
  }
  return fold(parts);
}

}  // namespace

void decode(Builder& b, const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  build_attention(b, variant, [&](Target& target, const Work& work) {
    Attention attention(variant, work, target.part, footprint(variant).group_place);
    b.when(work.has_keys, [&] { sweep(variant, target, work, attention); });
    if (!schedule.divides_keys()) return attention.store();

    // The states take the place of the staged blocks.
    const WaveStates shared(variant);
    target.barrier();
    share_states(target.part, shared, attention.states());
    target.barrier();

    const int lanes = wave_size(b.arch());
    const int pieces_per_row = variant.problem.head_dim_v / kCombineChannels;
    const Value thread = target.part.wave * lanes + lane_index(b);
    b.loop(thread, work.rows * pieces_per_row, schedule.waves * lanes, [&](Value piece) {
      const Value row = piece / pieces_per_row;
      const Channels channels{piece % pieces_per_row * kCombineChannels, kCombineChannels};
      store_row(work, work.row(row), fold_teams(shared, schedule.teams(), row, channels), channels);
    });
  });
}

}  // namespace attune
