// PyTorch's dispatcher takes longer than a whole launch, so an ordinary eager call goes around it.
#pragma once

#include "tensor.h"

namespace attune::binding {

// Whether a tracer, a mode, a transform or the profiler is waiting to see the operators that run.
inline bool is_watched() {
  const nb::handle torch = "torch._C"_module;
  for (nb::handle probe : {"_len_torch_dispatch_stack"_name, "_is_torch_function_mode_enabled"_name,
                           "_are_functorch_transforms_active"_name, "_is_tracing"_name}) {
    if (is_true(torch.attr(probe)())) return true;
  }
  return is_true("torch.autograd"_module.attr("_profiler_enabled"_name)());
}

// Whether the dispatcher would only call the operator's body. Any tensor but the first may be None.
bool runs_directly(const auto& tensors) {
  for (nb::handle tensor : tensors) {
    if (!tensor.is_none() && !is_plain_tensor(tensor)) return false;
  }
  return !is_watched() && !is_true(nb::handle(tensors[0]).attr("is_meta"_name));
}

}  // namespace attune::binding
