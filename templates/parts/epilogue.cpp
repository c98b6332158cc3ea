#include "templates/parts/epilogue.h"

#include <numbers>

#include "generator/wave.h"
#include "templates/parts/arguments.h"
#include "templates/parts/layout.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

// A sequence's partial results are [tokens, heads_q, splits].
struct PartialAddresses {
  PartialAddresses(const Problem& problem, const Sequence& sequence, const Row& row, Value split) {
    Builder& b = split.builder();
    const Value heads_q = argument(b, &KernelArgs::heads_kv) * argument(b, &KernelArgs::group_size);
    const Value index = step(sequence.first_partial * heads_q.to(ir::kI64) + split.to(ir::kI64),
                             row.position * heads_q + row.head, sequence.splits.to(ir::kI64));
    output = argument(b, &KernelArgs::partial_outputs) + index * (problem.head_dim_v * kFloatBytes);
    stats = argument(b, &KernelArgs::partial_stats) + index * (2 * kFloatBytes);
  }

  Value output;
  Value stats;
};

// Each of `words` has `channels_per_word` channels.
void store_channels(Value row_address, const Values& words, int channels_per_word, const Channels& channels) {
  const int bytes = 4 / channels_per_word, words_per_run = channels.run / channels_per_word;
  const Value first = step(row_address, channels.first, bytes);
  for (size_t index = 0; index < words.size() / words_per_run; ++index) {
    first.builder().store(first + index * channels.stride * bytes,
                          concat(std::span(words).subspan(index * words_per_run, words_per_run)));
  }
}

// Neighbouring lanes trade every other run, so that each has runs twice as long and makes half as many
// stores.
void double_runs(Values& pairs, Channels& channels) {
  const int words = channels.run / 2;
  for (size_t first = 0; first < pairs.size(); first += 2 * words) {
    for (size_t index = first; index < first + words; ++index) {
      const auto [lower, upper] = swap_pairs(pairs[index], pairs[index + words], channels.lane_stride);
      pairs[index] = lower;
      pairs[index + words] = upper;
    }
  }
  const Value is_upper = lane_index(channels.first.builder()) / channels.lane_stride % 2;
  channels = {channels.first + is_upper * (channels.stride - channels.run), 2 * channels.run,
              2 * channels.stride, 2 * channels.lane_stride};
}

void store_partial(const Problem& problem, const Work& work, const Row& row, const RowState& state,
                   const Channels& channels) {
  Builder& b = row.head.builder();
  b.when(row.exists, [&] {
    const PartialAddresses partial(problem, work.sequence, row, work.split);
    store_channels(partial.output, state.output, 1, channels);
    b.when(equal(channels.first, 0), [&] { b.store(partial.stats, concat({state.reference, state.sum})); });
  });
}

}  // namespace

void store_row(const Problem& problem, const Work& work, const Row& row, const RowState& state,
               const Channels& channels) {
  row.head.builder().when(
      work.sequence.splits > 1, [&] { store_partial(problem, work, row, state, channels); },
      [&] { store_final(problem, work.sequence, row, state, channels); });
}

void store_final(const Problem& problem, const Sequence& sequence, const Row& row, const RowState& state,
                 const Channels& channels) {
  Builder& b = row.head.builder();
  // An empty row has O = 0 and, through the logarithm of its sum, LSE = -inf.
  const Value normalizer = select(equal(state.sum, 0), 0, reciprocal(state.sum));
  Values output = state.output;
  for (Value& element : output) element = element * normalizer;
  Values pairs = round_pairs(output, problem.dtype);
  Channels held = channels;
  while (held.run * element_bytes(problem.dtype) < kChunkBytes) double_runs(pairs, held);

  b.when(row.exists, [&] {
    const Value token = sequence.first_token + row.position;
    store_channels(Tensor(b, &KernelArgs::o).row(token, row.head), pairs, 2, held);
    const Value lse = argument(b, &KernelArgs::lse);
    b.when(differ(lse, 0) & equal(held.first, 0), [&] {
      const Value head = step(lse, row.head, argument(b, &KernelArgs::lse_head_stride_bytes));
      b.store(step(head, token, kFloatBytes), (state.reference + log2(state.sum)) * std::numbers::ln2);
    });
  });
}

RowState load_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value split,
                      const Channels& channels) {
  Builder& b = split.builder();
  const PartialAddresses partial(problem, sequence, row, split);
  const Value stats = b.load(ir::kF32[2], partial.stats);
  const Value output = b.load(ir::kF32[channels.run], step(partial.output, channels.first, kFloatBytes));
  return {stats.element(0), stats.element(1), output.elements()};
}

}  // namespace attune
