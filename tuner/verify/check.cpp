#include "tuner/verify/check.h"

#include <algorithm>

#include "tuner/verify/device_batch.h"

namespace attune {

Accuracy check(const Gpu& gpu, const LoadedKernel& kernel, const Case& spec) {
  const Inputs inputs = make_inputs(kernel.kernel(), spec);
  DeviceBatch batch(gpu, inputs, spec.placement);
  Accuracy accuracy;
  try {
    batch.launch(kernel, spec.splits);
    accuracy = compare(inputs, batch.read_all());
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
             std::max(worst.lse, accuracy.lse), accuracy.failure};
    if (!worst.passed()) break;
  }
  return worst;
}

Accuracy check_sampled(const Gpu& gpu, const LoadedKernel& kernel, const Shape& shape, int splits,
                       const std::function<void()>& before_launch) {
  const Case spec{.heads_q = shape.heads_q,
                  .heads_kv = shape.heads_kv,
                  .lengths = shape.lengths(),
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
