#include "tuner/verify/check.h"

#include <algorithm>

#include "tuner/verify/device_batch.h"
#include "tuner/verify/gradient_accuracy.h"
#include "tuner/verify/gradient_batch.h"
#include "tuner/verify/gradient_cases.h"

namespace attune {
namespace {

Accuracy run_and_compare(const Gpu& gpu, const LoadedKernel& kernel, const Case& spec, const Inputs& inputs) {
  if (inputs.problem().backward()) {
    GradientBatch batch(gpu, inputs, spec.placement, spec.gradients.value_or(GradientCall{}));
    batch.launch(kernel, spec.splits);
    return compare(inputs, batch.read_all());
  }
  DeviceBatch batch(gpu, inputs, spec.placement);
  batch.launch(kernel, spec.splits);
  return compare(inputs, batch.read_all());
}

// A key's gradient takes every query, and a spilled dQ every key, so no few workgroups would do.
Shape small_enough_to_simulate(const Shape& shape) {
  constexpr int kMostTokens = 300;
  return {.batch = std::min(shape.batch, 2),
          .heads_q = std::min(shape.group_size(), 2),
          .seqlen_q = std::min(shape.seqlen_q, kMostTokens),
          .seqlen_kv = std::min(shape.seqlen_kv, kMostTokens)};
}

// Tokens of the first head, the last and one between. Their steps are no multiple of a tile.
std::vector<Row> spread_over(int sequence, int tokens, int heads) {
  constexpr int kSteps = 11;
  std::vector<Row> rows;
  for (int step = 0; step <= kSteps && tokens > 0; ++step) {
    const auto position = static_cast<int>(int64_t{tokens - 1} * step / kSteps);
    rows.push_back({sequence, position, (heads - 1) * (step % 3) / 2});
  }
  return rows;
}

Accuracy check_sampled_gradients(const Gpu& gpu, const LoadedKernel& kernel, const Shape& shape, int splits,
                                 const std::function<void()>& before_launch) {
  const Indexing indexing = shape.is_mixed() ? Indexing::kOffsets : Indexing::kUniform;
  const GradientCall call{.optional_outputs = false,
                          .spilling = gpu.info().simulated ? Spilling::kIfPossible : Spilling::kIfFaster};
  const Case spec{.heads_q = shape.heads_q,
                  .heads_kv = shape.heads_kv,
                  .lengths = shape.lengths(),
                  .planted = Planted::kNothing,
                  .placement = {.q_indexing = indexing, .kv_indexing = indexing},
                  .broadcast = {.sequences = true, .tokens = true},
                  .gradients = call};
  const auto largest = std::ranges::minmax_element(spec.lengths).max;
  const int last = static_cast<int>(largest - spec.lengths.begin());
  const std::vector<Row> rows = spread_over(last, largest->q, shape.heads_q);
  const std::vector<Row> keys = spread_over(last, largest->kv, shape.heads_kv);
  Inputs inputs = make_inputs(kernel.kernel(), spec, rows);
  if (inputs.problem().score_mod) keep_weights_below_one(inputs, rows, keys);
  GradientBatch batch(gpu, inputs, spec.placement, call);
  if (before_launch) before_launch();
  batch.launch(kernel, splits);
  return compare(inputs, batch.read(rows, keys));
}

}  // namespace

Accuracy check(const Gpu& gpu, const LoadedKernel& kernel, const Case& spec) {
  const Inputs inputs = make_inputs(kernel.kernel(), spec);
  Accuracy accuracy;
  try {
    accuracy = run_and_compare(gpu, kernel, spec, inputs);
  } catch (const StrayWrite& error) {
    accuracy.failure = error.what();
  } catch (const DeviceError& error) {
    throw DeviceError(to_string(spec) + ": " + error.what());
  }
  if (!accuracy.passed()) accuracy.failure = to_string(spec) + ": " + accuracy.failure;
  return accuracy;
}

Accuracy check(const Gpu& gpu, const Kernel& kernel, const Case& spec) {
  return check(gpu, LoadedKernel(gpu.device(), kernel), spec);
}

Accuracy check_edges(const Gpu& gpu, const LoadedKernel& kernel) {
  Accuracy worst;
  for (const Case& spec : edge_cases(kernel.kernel())) {
    const Accuracy accuracy = check(gpu, kernel, spec);
    worst = {std::max(worst.whole, accuracy.whole), std::max(worst.worst_row, accuracy.worst_row),
             std::max(worst.lse, accuracy.lse), accuracy.failure, std::max(worst.leeway, accuracy.leeway)};
    if (!worst.passed()) break;
  }
  return worst;
}

Accuracy check_sampled(const Gpu& gpu, const LoadedKernel& kernel, const Shape& shape, int splits,
                       const std::function<void()>& before_launch) {
  if (kernel.kernel().problem.backward()) {
    return check_sampled_gradients(
        gpu, kernel, gpu.info().simulated ? small_enough_to_simulate(shape) : shape, splits, before_launch);
  }
  constexpr int64_t kSharedSlots = 1 << 16;
  const Case spec{.heads_q = shape.heads_q,
                  .heads_kv = shape.heads_kv,
                  .lengths = shape.lengths(),
                  .placement = {.shared_slots = kSharedSlots},
                  .broadcast = {.sequences = true, .tokens = true}};
  // The first sequence that has a query, and the last of the largest.
  const std::vector<Lengths>& lengths = spec.lengths;
  const int first = static_cast<int>(std::ranges::find_if(lengths, &Lengths::q) - lengths.begin());
  const int last = static_cast<int>(std::ranges::minmax_element(lengths).max - lengths.begin());
  const std::vector<Row> rows = {{first, 0, 0},
                                 {last, shape.seqlen_q / 3, shape.heads_q / 2},
                                 {last, shape.seqlen_q - 1, shape.heads_q - 1}};
  const Inputs inputs = make_inputs(kernel.kernel(), spec, rows);
  DeviceBatch batch(gpu, inputs, spec.placement);
  if (before_launch) before_launch();
  batch.launch(kernel, splits, rows);
  return compare(inputs, batch.read(rows));
}

}  // namespace attune
