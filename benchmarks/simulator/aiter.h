// Runs AITER's kernels on the simulator.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "benchmarks/simulator/aiter_launch.h"
#include "simulator/harness/attention.h"
#include "simulator/harness/client.h"

namespace attune::sim::harness {

class Aiter {
 public:
  using Kernel = AiterKernel;

  // `chip` is "mi300x" or "mi355x". It must be the current device whenever a method is called.
  Aiter(std::filesystem::path checkout, std::string chip);

  double estimate_us(Kernel kernel, const AttentionShape& shape, attune_sim_mode mode = ATTUNE_SIM_ESTIMATE);

  // Executes the kernel on random inputs, and returns its output's relative error.
  double error(Kernel kernel, const AttentionShape& shape);

  struct Tensors {
    Buffer q, k, v, o;
  };

  Tensors upload(Kernel kernel, const AttentionShape& shape, const Attention& attention) const;
  void launch(Kernel kernel, const AttentionShape& shape, const Tensors& tensors);

 private:
  Type input_type(Kernel kernel) const;

  std::filesystem::path checkout_;
  std::string chip_;
  std::map<std::string, Function> functions_;
};

}  // namespace attune::sim::harness
