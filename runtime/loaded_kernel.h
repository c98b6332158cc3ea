#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/kernel.h"
#include "core/launch_geometry.h"
#include "runtime/device.h"

namespace attune {

class Module;  // One Code on one device.

// One device's modules, by digest. The Kernels of a Problem have the same utility code, which is loaded once.
using ModuleCache = std::map<std::string, std::shared_ptr<const Module>>;

// An EntryPoint on one device.
class Function {
 public:
  // Throws InputError if the code is cut short, and DeviceError if the driver refuses it.
  Function(const Device& device, const EntryPoint& entry, ModuleCache& modules);

  // Enqueues it, or nothing if the grid is empty. `argument` is the struct that it takes by value.
  void launch(Grid grid, const void* argument, void* stream) const;

 private:
  const Device& device_;
  std::shared_ptr<const Module> module_;
  void* handle_;
  int threads_, shared_bytes_;
  DriverCall<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, const void**,
             void**>
      launch_{device_, "hipModuleLaunchKernel", "cuLaunchKernel"};
};

// All of a Kernel's entry points on one device.
class LoadedKernel {
 public:
  // Throws like Function, and InputError if the Kernel is for another architecture.
  LoadedKernel(const Device& device, Kernel kernel, ModuleCache* shared = nullptr);

  const Device& device() const { return device_; }
  const Kernel& kernel() const { return kernel_; }
  const Function& function(Role role) const { return functions_.at(role); }

 private:
  const Device& device_;
  Kernel kernel_;
  std::map<Role, Function> functions_;
};

// Drivers take a code object with no length, and follow its offsets. Throws InputError if one leads outside.
void validate_code(Arch arch, const Code& object);

}  // namespace attune
