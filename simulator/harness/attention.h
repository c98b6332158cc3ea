// The reference that outside attention kernels are held to.
#pragma once

#include <vector>

#include "simulator/harness/tensor.h"

namespace attune::sim::harness {

struct AttentionShape {
  int batch;
  int heads_q;
  int heads_kv;
  int seqlen_q;
  int seqlen_kv;
  bool causal = false;  // Aligned to the bottom right.
  int head_dim = 128;

  size_t q_elements() const { return size_t{1} * batch * seqlen_q * heads_q * head_dim; }
  size_t kv_elements() const { return size_t{1} * batch * seqlen_kv * heads_kv * head_dim; }
  float scale() const;
};

// Random inputs, and their attention in double precision. Tensors are [batch, token, head, channel].
struct Attention {
  Attention(const AttentionShape& shape, Type type);

  std::vector<double> q, k, v, o;
};

}  // namespace attune::sim::harness
