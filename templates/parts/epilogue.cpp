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

// Between lanes `distance` apart, swaps the odd runs of `run` words of the lower with the even ones of the
// upper.
void trade_runs(Values& words, int run, int distance) {
  for (size_t first = 0; first < words.size(); first += 2 * run) {
    for (size_t index = first; index < first + run; ++index) {
      const auto [lower, upper] = swap_pairs(words[index], words[index + run], distance);
      words[index] = lower;
      words[index + run] = upper;
    }
  }
}

// A matrix result leaves a lane with short runs of one row. Lanes trade them until each store has a chunk in
// every lane and, on AMD, whose L1 passes each write on, whole cache lines. `row_address` is 0 for no row.
void store_pairs(Value row_address, Values pairs, Channels channels) {
  constexpr int kChannelBytes = 2, kChunkWords = kChunkBytes / 4, kLineBytes = 128;
  Builder& b = row_address.builder();
  while (channels.run * kChannelBytes < kChunkBytes) {
    trade_runs(pairs, channels.run / 2, channels.lane_stride);
    const Value is_upper = lane_index(b) / channels.lane_stride % 2;
    channels = {channels.first + is_upper * (channels.stride - channels.run), 2 * channels.run,
                2 * channels.stride, 2 * channels.lane_stride};
  }
  const int stride_bytes = channels.stride * kChannelBytes;
  const int rows_together = is_amd(b.arch()) && stride_bytes > 0 ? kLineBytes / stride_bytes : 1;
  Values addresses;
  for (int chunk = 0; chunk < rows_together; ++chunk) {
    const Value address = step(row_address, channels.first, kChannelBytes) + chunk * stride_bytes;
    for (Value word : select(equal(row_address, 0), 0, address).bits_as(ir::kI32[2]).elements())
      addresses.push_back(word);
  }
  for (int distance = 1; distance < rows_together; distance *= 2) {
    trade_runs(pairs, distance * kChunkWords, distance);
    trade_runs(addresses, distance * 2, distance);
  }
  for (int row = 0; row < rows_together; ++row) {
    const Value address = concat({addresses[2 * row], addresses[2 * row + 1]}).bits_as(ir::kI64);
    b.when(differ(address, 0), [&] {
      for (size_t chunk = 0; chunk < pairs.size() / kChunkWords; chunk += rows_together) {
        b.store(address + chunk * stride_bytes,
                concat(std::span(pairs).subspan((chunk + row) * kChunkWords, kChunkWords)));
      }
    });
  }
}

void store_partial(const Problem& problem, const Work& work, const Row& row, const RowState& state,
                   const Channels& channels) {
  Builder& b = row.head.builder();
  b.when(row.exists, [&] {
    const PartialAddresses partial(problem, work.sequence, row, work.split);
    const Value first = step(partial.output, channels.first, kFloatBytes);
    for (size_t index = 0; index < state.output.size() / channels.run; ++index) {
      b.store(first + index * channels.stride * kFloatBytes,
              concat(std::span(state.output).subspan(index * channels.run, channels.run)));
    }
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
  const Value token = sequence.first_token + row.position;
  store_pairs(select(row.exists, Tensor(b, &KernelArgs::o).row(token, row.head), 0),
              round_pairs(output, problem.dtype), channels);

  const Value lse = argument(b, &KernelArgs::lse);
  b.when(row.exists & differ(lse, 0) & equal(channels.first, 0), [&] {
    const Value head = step(lse, row.head, argument(b, &KernelArgs::lse_head_stride_bytes));
    b.store(step(head, token, kFloatBytes), (state.reference + log2(state.sum)) * std::numbers::ln2);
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
