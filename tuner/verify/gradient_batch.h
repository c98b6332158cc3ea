#pragma once

#include <map>
#include <span>
#include <vector>

#include "tuner/verify/device_batch.h"
#include "tuner/verify/gradient_call.h"
#include "tuner/verify/gradient_reference.h"

namespace attune {

// A backward Problem's inputs on a device, with poisoned room for the gradients.
class GradientBatch {
 public:
  GradientBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement,
                const GradientCall& options = {});
  GradientBatch(const GradientBatch&) = delete;
  GradientBatch& operator=(const GradientBatch&) = delete;

  const Layout& layout() const { return forward_.layout(); }
  // All but the stream and the workspace.
  const Call& call() const { return call_; }
  const attune_gradients& gradients() const { return gradients_; }

  // Runs the kernel on a poisoned workspace, waits, and returns what it launched.
  std::vector<Role> launch(const LoadedKernel& kernel, int splits, Dispatch dispatch = Dispatch::kEager);

  // Every row. Throws StrayWrite unless the rows outside the sequences are 0, and the gaps between rows
  // poison.
  Gradients read_all() const;
  // Some rows of dQ, and of dK and dV.
  Gradients read(std::span<const Row> queries, std::span<const Row> keys) const;

 private:
  struct Output {
    const Buffer* buffer;
    attune_tensor tensor;  // Its `data` is an offset in the buffer.
    int64_t outer, tokens;
    int heads, values;  // The second is for a row.
    int value_bytes;
  };

  void upload_output_gradients(const Inputs& inputs);
  void add_optional_outputs(const Inputs& inputs);
  uint64_t offset_of(Gradient gradient, const Row& row) const;
  std::vector<double> decoded(const Output& output, std::span<const std::byte> bytes) const;

  const Gpu& gpu_;
  GradientCall options_;
  std::vector<Lengths> lengths_;
  DeviceBatch forward_;
  Layout places_;  // Of each gradient, under its tensor's name.
  Buffer d_o_, d_lse_, d_q_, d_k_, d_v_, d_bias_, d_sinks_, delta_;
  Call call_;
  attune_gradients gradients_{.struct_size = sizeof(attune_gradients)};
  std::map<Gradient, Output> outputs_;
};

}  // namespace attune
