#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "core/pack.h"
#include "runtime/description.h"
#include "runtime/loaded_kernel.h"
#include "runtime/selection.h"

namespace attune {

// One pack on one device. Each call that takes a stream throws StatusError if it would load while that stream
// is being captured.
class Context {
 public:
  Context(Pack pack, const std::string& device_name, void* stream);

  const Device& device() const { return *device_; }
  // Throws StatusError if the Problem is unsupported, or not in the pack.
  Selection select(const Description& plan, Batch batch) const;
  // Loads each kernel once.
  const LoadedKernel& load(const Kernel& kernel, void* stream);
  void load_all(void* stream);

 private:
  Pack pack_;
  std::unique_ptr<Device> device_;

  std::mutex mutex_;
  ModuleCache modules_;
  std::map<const Kernel*, LoadedKernel> loaded_;
};

}  // namespace attune
