#include "templates/attention/epilogue.h"

#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "generator/wave.h"
#include "templates/attention/dropout.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

constexpr int kFloatBytes = sizeof(float);

// A sequence's partial results are [tokens, heads_q, partials_per_row], and a listed tile's
// [rows, partials_per_row].
struct PartialAddresses {
  PartialAddresses(const Problem& problem, const Sequence& sequence, const Row& row, Value partial) {
    Builder& b = partial.builder();
    const Value number = row.position * argument(b, &KernelArgs::partial_token_rows) + row.head;
    const Value index = (sequence.first_partial + number * sequence.partials_per_row + partial).to(ir::kI64);
    output = argument(b, &KernelArgs::partial_outputs) + index * (problem.head_dim_v * kFloatBytes);
    stats = argument(b, &KernelArgs::partial_stats) + index * (2 * kFloatBytes);
  }

  Value output;
  Value stats;
};

void unless_padding(const Channels& channels, Value channel, const ir::Body& store) {
  if (channels.end == 0) return store();
  channel.builder().when(channel < channels.end, store);
}

// Of two lanes `distance` apart, the lower gives its odd runs of `run` words for the upper's even ones.
void trade_runs(Values& words, int run, int distance) {
  for (size_t first = 0; first < words.size(); first += 2 * run) {
    for (size_t index = first; index < first + run; ++index) {
      const auto [lower, upper] = swap_pairs(words[index], words[index + run], distance);
      words[index] = lower;
      words[index + run] = upper;
    }
  }
}

RowState with_sink(const Problem& problem, const Row& row, const RowState& state) {
  Builder& b = row.head.builder();
  Value logit = b.load(ir::kF32, step(argument(b, &KernelArgs::sinks), row.head, kFloatBytes));
  // FlashMLA allows a sink of +inf, which gives O = 0. The fold would subtract it from itself.
  if (problem.flash_mla_lse) logit = min(logit, std::numeric_limits<float>::max());
  return fold(std::array{state, RowState{logit, b.f32(1), Values(state.output.size(), b.f32(0))}});
}

}  // namespace

// A product leaves each lane with short runs of one row, which would make narrow stores. So lanes trade runs
// until each has whole chunks. Behind a write-through L1 they also trade chunks between rows, until each
// store fills whole cache lines.
void store_pairs(Value row_address, Values pairs, Channels channels) {
  constexpr int kChannelBytes = 2, kChunkWords = kChunkBytes / 4, kLineBytes = 128;
  Builder& b = row_address.builder();
  while (channels.run * kChannelBytes < kChunkBytes) {
    trade_runs(pairs, channels.run / 2, channels.lane_stride);
    const Value is_upper = lane_index(b) / channels.lane_stride % 2;
    channels = {channels.first + is_upper * (channels.stride - channels.run), 2 * channels.run,
                2 * channels.stride, 2 * channels.lane_stride, channels.end};
  }
  const int stride_bytes = channels.stride * kChannelBytes;
  const int chunks = pairs.size() / kChunkWords;
  const int rows_together =
      traits(b.arch()).write_through_l1 && stride_bytes > 0 ? std::gcd(kLineBytes / stride_bytes, chunks) : 1;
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
      for (int chunk = 0; chunk < chunks; chunk += rows_together) {
        const Value channel = channels.first + (lane_index(b) % rows_together + chunk) * channels.stride;
        unless_padding(channels, channel, [&] {
          b.store(address + chunk * stride_bytes,
                  concat(std::span(pairs).subspan((chunk + row) * kChunkWords, kChunkWords)));
        });
      }
    });
  }
}

void store_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value partial,
                   const RowState& state, const Channels& channels) {
  Builder& b = row.head.builder();
  b.when(row.exists, [&] {
    const PartialAddresses addresses(problem, sequence, row, partial);
    const Value first = step(addresses.output, channels.first, kFloatBytes);
    for (size_t index = 0; index < state.output.size() / channels.run; ++index) {
      unless_padding(channels, channels.first + index * channels.stride, [&] {
        b.store(first + index * channels.stride * kFloatBytes,
                concat(std::span(state.output).subspan(index * channels.run, channels.run)));
      });
    }
    b.when(equal(channels.first, 0), [&] { b.store(addresses.stats, concat({state.reference, state.sum})); });
  });
}

void store_final(const Problem& problem, const Sequence& sequence, const Row& row, const RowState& state,
                 const Channels& channels) {
  Builder& b = row.head.builder();
  RowState total = problem.sinks ? with_sink(problem, row, state) : state;
  // An empty row has O = 0 and, through the logarithm of its sum, LSE = -inf.
  Value normalizer = select(equal(total.sum, 0), 0, reciprocal(total.sum));
  if (is_fp8(problem.kv_dtype())) {
    const Value head_kv = divide(row.head, &KernelArgs::by_group_size);
    normalizer = normalizer * load_head_value(&KernelArgs::v_descale, sequence.index, head_kv);
  }
  if (problem.dropout) normalizer = normalizer * dropout_gain(b);
  // Adding 0 turns -0 into +0. A zero's sign would otherwise depend on how many folds it went through.
  for (Value& element : total.output)
    element = problem.invariant() ? fma(element, normalizer, 0) : element * normalizer;
  store_pairs(select(row.exists, sequence.row(&KernelArgs::o, row.position, row.head), 0),
              round_to_words(total.output, problem.output_dtype()), channels);

  b.when(row.exists & differ(argument(b, &KernelArgs::lse), 0) & equal(channels.first, 0), [&] {
    const RowState& logged = problem.flash_mla_lse ? state : total;
    const Value lse = fma(log2(logged.sum), std::numbers::ln2, logged.reference);
    b.store(sequence.lse(row.position, row.head),
            problem.flash_mla_lse ? select(equal(state.sum, 0), INFINITY, lse) : lse);
  });
  if (!problem.largest_scores) return;
  b.when(row.exists & equal(channels.first, 0), [&] {
    const Value head = HeadArray(b, &FeatureArgs::largest_scores).at(sequence.index, row.head);
    b.store(step(head, sequence.first_token + row.position, kFloatBytes),
            select(equal(state.sum, 0), -INFINITY, state.reference));
  });
}

void store_row(const WorkItem& work, const Row& row, const RowState& state, const Channels& channels) {
  row.head.builder().when(
      work.sequence.splits > 1,
      [&] { store_partial(work.problem, work.sequence, row, work.split, state, channels); },
      [&] { store_final(work.problem, work.sequence, row, state, channels); });
}

RowState load_partial(const Problem& problem, const Sequence& sequence, const Row& row, Value partial,
                      const Channels& channels) {
  Builder& b = partial.builder();
  const PartialAddresses addresses(problem, sequence, row, partial);
  const Value stats = b.load(ir::kF32[2], addresses.stats);
  const Value output = b.load(ir::kF32[channels.run], step(addresses.output, channels.first, kFloatBytes));
  return {stats.element(0), stats.element(1), output.elements()};
}

}  // namespace attune::inline kernel_parts
