#pragma once

#include "tuner/verify/gpu.h"
#include "tuner/verify/placement.h"

namespace attune {

// What a timed backward call has beyond the tensors that a Bench rotates: the LSE that it reads, and room for
// the gradients. The bias gets none, since most biases are masks.
class BenchGradients {
 public:
  // Gives `call` its LSE, which is about that of unit normal scores, so that the weights add up to about 1.
  BenchGradients(const Gpu& gpu, const Inputs& inputs, const Layout& layout, Call& call);

  // Each is laid out like its tensor in `call`.
  attune_gradients for_call(const Call& call, const void* d_o) const;

 private:
  Buffer lse_, d_q_, d_k_, d_v_, d_sinks_;
};

// The size of the elements of an O that averages unit normal values under those weights.
float typical_output_size(const Problem& problem, const Shape& shape);

}  // namespace attune
