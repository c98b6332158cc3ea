// The C API's objects.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "attune/attune.h"
#include "core/pack.h"
#include "runtime/loaded_kernel.h"
#include "runtime/selection.h"

namespace attune {

// The pack lacks a Problem.
class NoKernelError : public InputError {
 public:
  using InputError::InputError;
};

class Context {
 public:
  Context(Pack pack, std::unique_ptr<Device> device, std::string device_name)
      : pack_(std::move(pack)), device_(std::move(device)), device_name_(std::move(device_name)) {}

  // Throws NoKernelError.
  Selection select(const Problem& problem, const Shape& shape) const;
  // Loads each kernel once.
  const LoadedKernel& load(const Kernel& kernel);

 private:
  Pack pack_;
  std::unique_ptr<Device> device_;
  std::string device_name_;
  std::mutex mutex_;
  std::map<const Kernel*, LoadedKernel> loaded_;
};

class Plan {
 public:
  Plan(std::shared_ptr<Context> context, const attune_plan_desc& desc);

  attune_plan_info info() const;
  void launch(const attune_launch_args& args) const;

 private:
  std::shared_ptr<Context> context_;
  Problem problem_;
  Shape bounds_;
  Selection selection_;
  LaunchGeometry geometry_;
  const LoadedKernel& kernel_;
  std::string description_;
};

// The inverse of what a Plan does with its description.
attune_plan_desc plan_desc(const Problem& problem, const Shape& bounds);

}  // namespace attune
