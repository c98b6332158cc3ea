// Merge: one result from two, for the same queries over two sets of keys.
#include <limits>
#include <numbers>

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/tile/elements.h"
#include "templates/utility.h"

namespace attune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Place {
  Value sequence, token, head, chunk;

  Value of(TensorArg MergeArgs::* field) const {
    const Tensor tensor(token.builder(), field);
    return step(step(tensor.row(token, head), sequence, tensor.outer_stride_bytes), chunk,
                kTensorAlignmentBytes);
  }

  Value of(HeadValuesArg MergeArgs::* field) const {
    return step(HeadArray(token.builder(), field).at(sequence, head), token, sizeof(float));
  }
};

// A result over no keys has an LSE of -inf and an output of zeros, whatever was stored.
struct Result {
  Value lse;
  Values output;
};

Result load_result(const Problem& problem, Value o_address, Value lse_address) {
  Builder& b = o_address.builder();
  const Value lse = b.load(ir::kF32, lse_address);
  const Value empty = equal(magnitude(lse), kInfinity);
  const Value chunk = select(empty, 0, b.load(chunk_type(problem.output_dtype()), o_address));
  return {select(empty, -kInfinity, lse), chunk_to_f32(chunk, problem.output_dtype())};
}

Result combined(const Result& first, const Result& second) {
  const Value first_leads = first.lse > second.lse;
  const Value larger = select(first_leads, first.lse, second.lse),
              smaller = select(first_leads, second.lse, first.lse);
  const Value alone = equal(smaller, -kInfinity);
  const Value ratio = select(alone, 0, exp2((smaller - larger) * std::numbers::log2e));
  const Value heavy = reciprocal(1 + ratio), light = ratio * heavy;
  Result total{select(alone, larger, fma(log2(1 + ratio), std::numbers::ln2, larger))};
  for (int channel = 0; channel < kChunkChannels; ++channel) {
    total.output.push_back(fma(first.output[channel], select(first_leads, heavy, light),
                               second.output[channel] * select(first_leads, light, heavy)));
  }
  return total;
}

}  // namespace

void merge(Builder& b, const Problem& problem) {
  const ir::Entry entry{.name = kMergeEntry,
                        .threads = kUtilityThreads,
                        .argument_bytes = sizeof(MergeArgs),
                        .workgroups_per_unit = kUtilityWorkgroupsPerUnit};
  b.kernel(entry, [&] {
    const int threads_per_row = merge_threads_per_row(problem), chunks = problem.head_dim_v / kChunkChannels;
    const Value thread = workgroup_index(b, ir::Axis::kX) * kUtilityThreads + thread_index(b);
    const Value row = thread / threads_per_row, chunk = thread % threads_per_row;
    const Value heads = argument(b, &MergeArgs::heads);
    const Value exists = (row / heads < argument(b, &MergeArgs::tokens)) & (chunk < chunks);
    const Place place{workgroup_index(b, ir::Axis::kY), row / heads, row % heads, chunk};

    await_previous_kernel(b);
    Var lse(b.f32(0));
    b.when(exists, [&] {
      const Result total =
          combined(load_result(problem, place.of(&MergeArgs::o_a), place.of(&MergeArgs::lse_a)),
                   load_result(problem, place.of(&MergeArgs::o_b), place.of(&MergeArgs::lse_b)));
      b.store(place.of(&MergeArgs::o), concat(round_to_words(total.output, problem.output_dtype())));
      lse.set(total.lse);
    });
    // The new LSE may replace one that the row's other threads read.
    barrier(b);
    b.when(exists & equal(chunk, 0) & differ(HeadArray(b, &MergeArgs::lse).address, 0),
           [&] { b.store(place.of(&MergeArgs::lse), lse.get()); });
  });
}

}  // namespace attune
