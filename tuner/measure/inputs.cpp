#include "tuner/measure/inputs.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tuner/measure/elements.h"

namespace attune {
namespace {

template <class Tensor>
auto channels_of(Tensor& tensor, size_t position, int head, int heads, int head_dim) {
  return std::span(tensor).subspan((position * heads + head) * head_dim, head_dim);
}

}  // namespace

Inputs::Inputs(const Problem& problem, int heads_q, int heads_kv, std::vector<Lengths> lengths,
               std::span<const int> with_data)
    : problem_(problem),
      shape_{static_cast<int>(lengths.size()), heads_q, heads_kv, 0, 0},
      lengths_(std::move(lengths)),
      scale_(1 / std::sqrt(static_cast<float>(problem.head_dim))) {
  for (const Lengths& length : lengths_) {
    shape_.seqlen_q = std::max(shape_.seqlen_q, length.q);
    shape_.seqlen_kv = std::max(shape_.seqlen_kv, length.kv);
  }
  validate(shape_);
  for (int sequence = 0; sequence < shape_.batch; ++sequence) {
    if (!with_data.empty() && std::ranges::find(with_data, sequence) == with_data.end()) continue;
    const size_t queries = size_t{1} * lengths_[sequence].q * heads_q;
    const size_t keys = size_t{1} * lengths_[sequence].kv * heads_kv;
    Tensors& tensors = tensors_[sequence];
    tensors.q.resize(queries * problem.head_dim);
    tensors.k.resize(keys * problem.head_dim);
    tensors.v.resize(keys * problem.head_dim_v);
  }
}

std::span<float> Inputs::q(int sequence, int position, int head) {
  return channels_of(tensors_.at(sequence).q, position, head, shape_.heads_q, problem_.head_dim);
}

std::span<float> Inputs::k(int sequence, int position, int head) {
  return channels_of(tensors_.at(sequence).k, position, head, shape_.heads_kv, problem_.head_dim);
}

std::span<float> Inputs::v(int sequence, int position, int head) {
  return channels_of(tensors_.at(sequence).v, position, head, shape_.heads_kv, problem_.head_dim_v);
}

std::span<const float> Inputs::q(int sequence, int position, int head) const {
  return const_cast<Inputs*>(this)->q(sequence, position, head);
}

std::span<const float> Inputs::k(int sequence, int position, int head) const {
  return const_cast<Inputs*>(this)->k(sequence, position, head);
}

std::span<const float> Inputs::v(int sequence, int position, int head) const {
  return const_cast<Inputs*>(this)->v(sequence, position, head);
}

int Inputs::visible_keys(int sequence, int position) const {
  const Lengths& length = lengths_[sequence];
  return problem_.causal ? std::max(0, position + 1 + length.kv - length.q) : length.kv;
}

std::vector<Row> Inputs::rows() const {
  std::vector<Row> rows;
  for (const auto& [sequence, tensors] : tensors_) {
    for (int position = 0; position < lengths_[sequence].q; ++position) {
      for (int head = 0; head < shape_.heads_q; ++head) rows.push_back({sequence, position, head});
    }
  }
  return rows;
}

void Inputs::randomize(uint64_t seed) {
  constexpr size_t kRunLength = 64;
  const std::span<const float> stock = normal_stock(problem_.dtype);
  std::mt19937_64 random(seed);
  for (auto& [sequence, tensors] : tensors_) {
    for (std::vector<float>* tensor : {&tensors.q, &tensors.k, &tensors.v}) {
      for (size_t start = 0; start < tensor->size(); start += kRunLength) {
        std::copy_n(&stock[random() % (stock.size() - kRunLength)],
                    std::min(kRunLength, tensor->size() - start), &(*tensor)[start]);
      }
    }
  }
}

}  // namespace attune
