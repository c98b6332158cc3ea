#pragma once

#include <span>

#include "runtime/program.h"
#include "tuner/verify/dispatch.h"
#include "tuner/verify/gpu.h"
#include "tuner/verify/inputs.h"
#include "tuner/verify/placement.h"
#include "tuner/verify/staging.h"
#include "tuner/verify/workgroups.h"

namespace attune {

// Turns a tensor's offset into its address. The C API takes an empty tensor as null.
inline void place(attune_tensor& tensor, const Buffer& buffer, bool empty) {
  tensor.data = empty ? nullptr : offset_by(tensor.data, buffer.address());
}

// Inputs on a device. Every byte that holds no live value is poison: gaps, dead slots, unused pages, keys
// that the key mask hides or that no page list has, and the outputs. For the backward pass, O and LSE are
// inputs.
class DeviceBatch {
 public:
  DeviceBatch(const Gpu& gpu, const Inputs& inputs, const Placement& placement);

  const Layout& layout() const { return layout_; }
  // All but the stream and the workspace.
  const Call& call() const { return call_; }

  // Each runs the kernel on a poisoned workspace, and waits. With the second, the simulator runs just the
  // workgroups that compute the rows.
  void launch(const LoadedKernel& kernel, int splits, Dispatch dispatch = Dispatch::kEager);
  void launch(const LoadedKernel& kernel, int splits, std::span<const Row> only);

  // Makes only the work list.
  HostList list_for(const LoadedKernel& kernel, int splits);

  // Every row. Throws StrayWrite.
  Results read_all() const;
  Results read(std::span<const Row> rows) const;

 private:
  const Gpu& gpu_;
  std::vector<Lengths> lengths_;
  Layout layout_;
  Buffer q_, k_, v_, second_pool_, bias_, o_, lse_, largest_scores_;
  Call call_;
  std::vector<Buffer> small_arrays_;
};

// Runs a kernel on explicit tensors. Throws DeviceError if it faults, and StrayWrite.
Results run(const Gpu& gpu, const Kernel& kernel, const Inputs& inputs, const Placement& placement = {},
            int splits = 1);

}  // namespace attune
