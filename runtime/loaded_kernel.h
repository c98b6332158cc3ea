#pragma once

#include "core/kernel.h"
#include "core/kernel_args.h"
#include "core/launch_geometry.h"
#include "core/utility_args.h"
#include "runtime/device.h"

namespace attune {

// A Kernel's code on one device. The Kernel must outlive it, because HIP does not copy the code.
class LoadedKernel {
 public:
  // Throws InputError if the code is for another architecture or is cut short.
  LoadedKernel(const Device& device, const Kernel& kernel);
  LoadedKernel(const LoadedKernel&) = delete;
  LoadedKernel& operator=(const LoadedKernel&) = delete;

  const Kernel& kernel() const { return kernel_; }

  // Each enqueues one entry, or nothing if the grid is empty.
  void launch_attention(Grid grid, const KernelArgs& args, void* stream) const;
  void launch_combine(Grid grid, const KernelArgs& args, void* stream) const;

  // These work out their grids, and throw InputError if one would be too large.
  void launch_merge(int batch, const MergeArgs& args, void* stream) const;
  void launch_append(const AppendArgs& args, void* stream) const;
  void launch_check(const CheckArgs& args, void* stream) const;

 private:
  void launch(void* function, Grid grid, int threads, int shared_bytes, const void* args, void* stream) const;

  const Device& device_;
  const Kernel& kernel_;
  DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, const void**,
             void**>
      launch_;
  DriverCall<void*> unload_;
  DriverObject module_;
  void* attention_ = nullptr;
  void* combine_ = nullptr;
  void* merge_ = nullptr;
  void* append_ = nullptr;
  void* check_ = nullptr;
};

// Drivers take a code object with no length, and follow its offsets. Throws InputError if one leads outside.
void validate_code(const Kernel& kernel);

}  // namespace attune
