// From a call's tensors to the addresses and strides of the C API's structs.
#pragma once

#include "device.h"
#include "geometry.h"

namespace attune::binding {

// [batch, tokens, heads, channels], or packed. An input that the kernels cannot read where it lies is copied,
// and so is any tensor with a head size that no kernel has.
attune_tensor rows(Launcher& launcher, const char* name, const Tensor& tensor, Access access = Access::kRead);
// The backward kernels stream Q and dO as they do K and V, which limits the stride between tokens.
Tensor streamable(Launcher& launcher, const Tensor& tensor);
// One float for each row, like LSE: [batch, heads, tokens], or packed.
attune_lse row_values(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor,
                      Access access = Access::kRead);
// One number for each score, like the bias: [batch, heads, tokens, keys], or packed.
attune_tensor score_values(Launcher& launcher, const Tensor& tensor, Access access = Access::kRead);
// An array of up to four axes with any strides, which kernels index.
attune_array indexed(Launcher& launcher, const Tensor& tensor);
// int32 [count], if it is given.
const int32_t* indices(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor,
                       int64_t count);
// A copy, unless its last axis is contiguous.
Tensor with_unit_stride(Launcher& launcher, const Tensor& tensor);

// K, V, their descales and the number of pages.
attune_kv cache_args(Launcher& launcher, const Tensor& k, const Tensor& v, const Keys& keys, int64_t batch,
                     const Options& options, Access access);

// All but the list itself.
attune_work_list_args work_list_args(Launcher& launcher, const Inputs& inputs);

// All but the workspace and the work list. `results` says what the kernels do with out and lse.
attune_launch_args launch_args(Launcher& launcher, const Inputs& inputs, const Tensor& out,
                               const std::optional<Tensor>& lse, Access results);

}  // namespace attune::binding
