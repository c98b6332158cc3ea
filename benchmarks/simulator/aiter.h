// Launches the assembly kernels of an AITER checkout (github.com/ROCm/aiter) on the simulator.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "simulator/harness/attention.h"
#include "simulator/harness/client.h"

namespace attune::sim::harness {

class Aiter {
 public:
  enum class Kernel {
    forward_bf16,  // On gfx942, the build that rounds ties away from zero: AITER's default.
    forward_fp8,
    decode_bf16,  // One query token, pages of 16 keys, and up to 8 query heads for each KV head.
  };

  // `chip` is "mi300x" or "mi355x". It must be the current device whenever a method is called.
  Aiter(std::filesystem::path checkout, std::string chip);

  // The head size must be 128.
  double estimate_us(Kernel kernel, const AttentionShape& shape, attune_sim_mode mode = ATTUNE_SIM_ESTIMATE);

  // Executes the kernel on random inputs, and returns its output's relative error.
  double error(Kernel kernel, const AttentionShape& shape);

  struct Tensors {
    Buffer q, k, v, o;
  };

  Tensors upload(Kernel kernel, const AttentionShape& shape, const Attention& attention) const;
  void launch(Kernel kernel, const AttentionShape& shape, const Tensors& tensors);

 private:
  const Function& function(Kernel kernel, bool causal);
  Type input_type(Kernel kernel) const;

  std::filesystem::path checkout_;
  std::string chip_;
  std::map<std::filesystem::path, Function> functions_;
};

}  // namespace attune::sim::harness
