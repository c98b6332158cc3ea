// One attention call, as named tensors from a file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/kernel_args.h"
#include "tuner/measure/inputs.h"
#include "tuner/safetensors.h"

namespace attune {

// What the tensors do not say.
struct CallOptions {
  std::string kv_layout = "nhd";
  bool causal = false;
  std::string window = "-1,-1";  // "LEFT,RIGHT"
  std::optional<float> scale;
  float softcap = 0;
  Numerics numerics = Numerics::kFast;
};

struct SavedBatch {
  // Throws InputError at a tensor that is missing, unknown, or of the wrong type or shape; at a length or
  // page id that leads outside a tensor; and at an option that the kernels do not support.
  SavedBatch(Tensors named, const CallOptions& options);

  // For the reference.
  Inputs inputs() const;

  Tensors tensors;
  Problem problem;
  Shape bounds;
  float scale = 0;
  int tokens_q = 0;
  TensorArg k_strides, v_strides;
  int64_t table_columns = 0;
  std::vector<int32_t> cu_seqlens_q, cu_seqlens_k, block_table;
  std::vector<Lengths> lengths;
};

}  // namespace attune
