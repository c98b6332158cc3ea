#include "templates/parts/epilogue.h"

#include <numbers>

#include "generator/wave.h"
#include "templates/parts/arguments.h"

namespace attune {
namespace {

constexpr int kFloatBytes = sizeof(float);

struct PartialAddresses {
  PartialAddresses(const Problem& problem, Value token, Value head, Value split) {
    Builder& b = token.builder();
    const Value heads_q = argument(b, &KernelArgs::heads_kv) * argument(b, &KernelArgs::group_size);
    const Value index =
        step(split.to(ir::kI64), token * heads_q + head, argument(b, &KernelArgs::splits).to(ir::kI64));
    output = argument(b, &KernelArgs::partial_outputs) + index * (problem.head_dim_v * kFloatBytes);
    stats = argument(b, &KernelArgs::partial_stats) + index * (2 * kFloatBytes);
  }

  Value output;
  Value stats;
};

void store_channels(Value row_address, ir::Type type, const Values& output, const Channels& channels) {
  const int bytes = type.bits() / 8;
  const Value first = step(row_address, channels.first, bytes);
  for (size_t index = 0; index < output.size() / channels.run; ++index) {
    const Value run = concat(std::span(output).subspan(index * channels.run, channels.run));
    first.builder().store(first + index * channels.stride * bytes, run.to(type[channels.run]));
  }
}

void store_partial(const Problem& problem, const Row& row, Value split, const RowState& state,
                   const Channels& channels) {
  Builder& b = split.builder();
  const PartialAddresses partial(problem, row.token, row.head, split);
  store_channels(partial.output, ir::kF32, state.output, channels);
  b.when(equal(channels.first, 0), [&] { b.store(partial.stats, concat({state.reference, state.sum})); });
}

}  // namespace

void store_row(const Problem& problem, const Work& work, const Row& row, const RowState& state,
               const Channels& channels) {
  Builder& b = row.token.builder();
  b.when(row.exists, [&] {
    b.when(
        argument(b, &KernelArgs::splits) > 1,
        [&] { store_partial(problem, row, work.split, state, channels); },
        [&] { store_final(problem, row.token, row.head, state, channels); });
  });
}

void store_final(const Problem& problem, Value token, Value head, const RowState& state,
                 const Channels& channels) {
  Builder& b = token.builder();
  // An empty row has O = 0 and, through the logarithm of its sum, LSE = -inf.
  const Value normalizer = select(equal(state.sum, 0), 0, reciprocal(state.sum));
  Values output = state.output;
  for (Value& element : output) element = element * normalizer;
  store_channels(Tensor(b, &KernelArgs::o).row(token, head), element_type(problem.dtype), output, channels);

  const Value lse = argument(b, &KernelArgs::lse);
  b.when(differ(lse, 0) & equal(channels.first, 0), [&] {
    const Value address =
        step(step(lse, head, argument(b, &KernelArgs::lse_head_stride_bytes)), token, kFloatBytes);
    b.store(address, (state.reference + log2(state.sum)) * std::numbers::ln2);
  });
}

RowState load_partial(const Problem& problem, Value token, Value head, Value split,
                      const Channels& channels) {
  Builder& b = token.builder();
  const PartialAddresses partial(problem, token, head, split);
  const Value stats = b.load(ir::kF32[2], partial.stats);
  const Value output = b.load(ir::kF32[channels.run], step(partial.output, channels.first, kFloatBytes));
  return {stats.element(0), stats.element(1), output.elements()};
}

}  // namespace attune
