// The reference that outside attention kernels are held to.
#pragma once

#include <vector>

#include "simulator/harness/inputs.h"
#include "simulator/harness/tensor.h"

namespace attune::sim::harness {

// Random inputs, and their attention in double precision. Tensors are [batch, token, head, channel].
struct Attention {
  Attention(const AttentionShape& shape, Type type);

  std::vector<double> q, k, v, o;
};

}  // namespace attune::sim::harness
