// From a call's sizes and options to its plan. attune/_plans.py keeps the packs and the plans.
#pragma once

#include "device.h"
#include "geometry.h"

namespace attune::binding {

// A pack on a device, with its kernels loaded. Graphs may hold them, so it is never destroyed.
struct LoadedPack {
  LoadedPack(const char* device, const nb::bytes& path, uintptr_t stream);

  attune_context* handle = nullptr;
};

// A plan of the C API. Its launches need only its pack's kernels, so they and their graphs may outlive it.
struct KernelPlan {
  KernelPlan(const LoadedPack& pack, const nb::bytes& description);
  KernelPlan(const KernelPlan&) = delete;
  KernelPlan& operator=(const KernelPlan&) = delete;
  ~KernelPlan() { attune_plan_destroy(handle); }

  // Whether it can do that in the place of a plan with this description.
  bool merges_like(const attune_plan_desc& other) const;
  bool appends_like(const attune_plan_desc& other) const;

  const attune_context* context;
  attune_plan_desc desc;
  attune_plan* handle = nullptr;
  attune_plan_info info{.struct_size = sizeof(info)};
};

// Python carries a description as its bytes. They hold the addresses of its functions' texts, so they have a
// meaning only in this process.
nb::bytes to_bytes(const attune_plan_desc& desc);
attune_plan_desc from_bytes(const nb::bytes& description);

// Raises ValueError unless it is from 0 to 2^31 - 1.
int32_t int32(const char* name, int64_t value);

struct Mode {
  bool invariant = false;
  bool backward = false;
  bool checks_indices = false;
};

// Whether a call can check its indices now, and is to.
bool will_check(nb::handle device);

// With the call's own sizes for bounds.
attune_plan_desc describe(const Inputs& inputs, Mode mode);
// Of the types and the cache, with bounds of 1.
attune_plan_desc describe_cache(Dtype queries, Dtype cache, int64_t channels, const Keys& keys);

// These give a KernelPlan.
nb::object find_plan(nb::handle device, const Inputs& inputs, Mode mode);
nb::object find_merging_plan(nb::handle device, const attune_plan_desc& desc);
nb::object find_appending_plan(nb::handle device, const attune_plan_desc& desc);

inline const KernelPlan& plan_in(nb::handle plan) { return nb::cast<const KernelPlan&>(plan); }

}  // namespace attune::binding
