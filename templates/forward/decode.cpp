// Decode: the tile is the few rows that share a KV head. The waves take slices of every block of keys, and
// the slices' results are folded at the end.
#include "core/contract.h"
#include "core/launch_geometry.h"
#include "generator/wave.h"
#include "templates/forward/kernel.h"
#include "templates/forward/wave_states.h"
#include "templates/schedule/footprint.h"
#include "templates/templates.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

// Each wave sends lists of which the last is its rows' maxima, or their sums. This collects those.
std::vector<Values> last_lists(std::span<const Registers> each_wave) {
  std::vector<Values> lists;
  for (const Registers& sent : each_wave) lists.push_back(sent.back());
  return lists;
}

// The lists before the sums are a wave's weights. This puts all side by side, in a tile like the wave's own.
Tile joined(Tile own, std::span<const Registers> each_wave) {
  for (int row = 0; row < own.lane_rows(); ++row) {
    own[row].clear();
    for (const Registers& sent : each_wave)
      own[row].insert(own[row].end(), sent[row].begin(), sent[row].end());
  }
  return own;
}

// Invariant numerics take the keys strictly in order, a softmax step at a time. But only the references and
// the output depend on the keys before. So each wave weighs its own keys of a block that holds several such
// steps, they exchange their weights, and each multiplies all the weights by its own channels of V.
void step_together(const Variant& variant, Target& target, Attention& attention, const Tile& products,
                   Operand v, const KeyBlock& block) {
  Builder& b = block.number.builder();
  OnlineSoftmax& softmax = attention.softmax();
  const int keys = step_keys(variant.arch, variant.problem);
  const int waves_per_step = keys / variant.schedule.keys_per_wave();
  const auto of_step = [&](const std::vector<Registers>& each_wave, int step) {
    return std::span(each_wave).subspan(step * waves_per_step, waves_per_step);
  };
  const Footprint needs = footprint(variant);
  const Tile scores = attention.score(products, block);
  target.barrier();
  const std::vector<Registers> maxima = target.exchange(needs.maxima_offset_bytes, {softmax.maxima(scores)});

  std::vector<Attention::Step> steps;
  const Value restarts = attention.restarts_at(block.number);
  Registers offsets = softmax.offsets();
  for (int step = 0; step < variant.schedule.waves / waves_per_step; ++step) {
    const std::optional<Value> may_restart = step == 0 ? std::optional(restarts) : std::nullopt;
    steps.push_back(
        {softmax.follow(last_lists(of_step(maxima, step)), may_restart.value_or(b.constant(ir::kBool, 0))),
         block.number, may_restart});
    // A wave keeps the offsets from the step that its own keys are in.
    const Value reached = target.wave >= step * waves_per_step;
    const Registers now = softmax.offsets();
    for (size_t row = 0; row < offsets.size(); ++row) {
      for (size_t index = 0; index < offsets[row].size(); ++index)
        offsets[row][index] = select(reached, now[row][index], offsets[row][index]);
    }
  }

  const Tile weights = softmax.weights_with(offsets, scores),
             own = target.to_operand(attention.drop(weights, block));
  Registers sent = own.registers;
  sent.push_back(softmax.sums_of(weights));
  const std::vector<Registers> all = target.exchange(needs.weights_offset_bytes, sent);
  for (int step = 0; step < std::ssize(steps); ++step) {
    softmax.count(steps[step], last_lists(of_step(all, step)));
    attention.prepare_output(steps[step]);
    v.rows = {v.rows.first, keys, /*skip=*/step * keys};
    v.is_kept = step + 1 < std::ssize(steps);
    attention.output.set(
        target.finish(target.start(attention.output.get(), joined(own, of_step(all, step)), v)));
  }
}

// Every wave adds the shares in one order, and so gets the same weights.
Tile sum_of_shares(const Variant& variant, Target& target, const Tile& own) {
  const std::vector<Registers> shares =
      target.exchange(footprint(variant).weights_offset_bytes, own.registers);
  Tile sum{own.layout, own.type, shares[0]};
  for (int part = 1; part < variant.depth_parts(); ++part) {
    for (int row = 0; row < sum.lane_rows(); ++row)
      std::ranges::transform(sum[row], shares[part][row], sum[row].begin(), std::plus());
  }
  return sum;
}

void sweep(const Variant& variant, Target& target, const Qkv& qkv, const WorkItem& work,
           Attention& attention) {
  Sweep sweep = sweep_of(work);
  sweep.held[kHeldQ] = [&, whole = sweep.held[kHeldQ]](Value row) {
    return step(whole(row), attention.part.first_depth, element_bytes(variant.problem.dtype));
  };
  sweep_in_order(target, sweep, [&](Value number) {
    const KeyBlock block = work.blocks.at(number);
    Tile products = target.finish(target.start({}, qkv.q, qkv.k.transposed()));
    if (variant.schedule.shares_scores) products = sum_of_shares(variant, target, products);
    variant.schedule.shares_weights ? step_together(variant, target, attention, products, qkv.v, block)
                                    : weigh_and_add(target, attention, products, qkv.v, block);
  });
}

void share_states(const WavePart& part, const WaveStates& shared, const std::vector<RowState>& states) {
  Builder& b = part.slice.builder();
  const MatrixLayout& layout = part.output_layout;
  const Value lane = lane_index(b), channel = part.first_channel + layout.first_column(lane);
  for (int lane_row = 0; lane_row < part.lane_rows; ++lane_row) {
    const RowState& state = states[lane_row];
    const Value row = part.slice * shared.slice_bytes + layout.row(lane, lane_row) * shared.row_bytes;
    for (size_t element = 0; element < state.output.size(); element += layout.run) {
      b.store_shared(row + (channel + layout.column_offset(element)) * kFloatBytes,
                     concat(std::span(state.output).subspan(element, layout.run)));
    }
    b.when(equal(channel, 0),
           [&] { b.store_shared(row + shared.stats_offset_bytes, concat({state.reference, state.sum})); });
  }
}

RowState fold_slices(const WaveStates& shared, int slices, Value row, const Channels& channels) {
  Builder& b = row.builder();
  std::vector<RowState> parts;
  for (int slice = 0; slice < slices; ++slice) {
    const Value first = row * shared.row_bytes + slice * shared.slice_bytes;
    const Value stats = b.load_shared(ir::kF32[2], first + shared.stats_offset_bytes);
    const Value output = b.load_shared(ir::kF32[channels.run], first + channels.first * kFloatBytes);
    parts.push_back({stats.element(0), stats.element(1), output.elements()});
  }
  return fold(parts);
}

}  // namespace

void decode(Builder& b, const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const auto body = [&](Target& target, const Qkv& qkv, const WorkItem& work, Attention& attention) {
    b.when(work.blocks.any(), [&] { sweep(variant, target, qkv, work, attention); });
    if (!schedule.divides_keys()) return attention.store();

    // The states overwrite the blocks in shared memory, so every wave must be done with those.
    const WaveStates shared(variant);
    target.barrier();
    share_states(attention.part, shared, attention.states());
    target.barrier();

    const int lanes = wave_size(b.arch());
    const int pieces_per_row = variant.problem.head_dim_v / kCombineChannels;
    const Value thread = target.wave * lanes + lane_index(b);
    b.loop(thread, work.rows * pieces_per_row, schedule.waves * lanes, [&](Value piece) {
      const Value row = piece / pieces_per_row;
      const Channels channels{piece % pieces_per_row * kCombineChannels, kCombineChannels};
      store_row(work, work.row(row), fold_slices(shared, schedule.slices(), row, channels), channels);
    });
  };
  build_attention(b, variant, body);
}

}  // namespace attune
