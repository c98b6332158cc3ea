#include "simulator/harness/attention.h"

#include <cmath>
#include <numeric>

namespace attune::sim::harness {

Attention::Attention(const AttentionShape& shape, Type type)
    : q(random_normal(type, shape.q_elements(), 1)),
      k(random_normal(type, shape.kv_elements(), 2)),
      v(random_normal(type, shape.kv_elements(), 3)),
      o(q.size()) {
  const size_t channels = shape.head_dim;
  for (size_t row = 0; row < q.size() / channels; ++row) {
    const size_t head = row % shape.heads_q / (shape.heads_q / shape.heads_kv);
    const int token = row / shape.heads_q % shape.seqlen_q;
    const size_t sequence = row / shape.heads_q / shape.seqlen_q;
    const int keys = shape.causal ? token + 1 + shape.seqlen_kv - shape.seqlen_q : shape.seqlen_kv;
    const double* query = &q[row * channels];
    double* output = &o[row * channels];
    double sum = 0;
    for (int key = 0; key < keys; ++key) {
      const size_t at = ((sequence * shape.seqlen_kv + key) * shape.heads_kv + head) * channels;
      const double weight =
          std::exp(shape.scale() * std::transform_reduce(query, query + channels, &k[at], 0.0));
      sum += weight;
      for (size_t channel = 0; channel < channels; ++channel) output[channel] += weight * v[at + channel];
    }
    for (size_t channel = 0; channel < channels; ++channel) output[channel] /= sum;
  }
}

}  // namespace attune::sim::harness
