#include "tuner/verify/inputs.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/integer.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/records.h"

namespace attune {
namespace {

template <class Tensor>
auto channels_of(Tensor& tensor, size_t position, int head, int heads, int head_dim) {
  return std::span(tensor).subspan((position * heads + head) * head_dim, head_dim);
}

Shape shape_of(int heads_q, int heads_kv, const std::vector<Lengths>& lengths) {
  Shape shape = with_lengths({.heads_q = heads_q, .heads_kv = heads_kv}, lengths);
  shape.mix.clear();  // These become a plan's bounds, which have none.
  validate(shape);
  return shape;
}

void fill_normal(std::vector<float>& tensor, DataType dtype, std::mt19937_64& random) {
  constexpr size_t kRunLength = 64;
  const std::span<const float> stock = normal_stock(dtype);
  for (size_t start = 0; start < tensor.size(); start += kRunLength) {
    std::copy_n(&stock[random() % (stock.size() - kRunLength)], std::min(kRunLength, tensor.size() - start),
                &tensor[start]);
  }
}

HostArray every_page(const Problem& problem, const Shape& shape) {
  if (!problem.lists_pages()) return {};
  const int pages = std::max(ceil_div(shape.seqlen_kv, problem.page_size), 1);
  HostArray lists(expr::Element::kI32, {std::max(shape.batch, 1), shape.heads_kv, pages}, 0);
  for (size_t entry = 0; entry < lists.values.size(); ++entry)
    lists.values[entry] = pages - 1 - static_cast<int>(entry % pages);
  return lists;
}

}  // namespace

Inputs::Inputs(const Problem& problem, int heads_q, int heads_kv, std::vector<Lengths> lengths,
               const std::optional<std::vector<int>>& with_data, Broadcast broadcast)
    : problem_(problem),
      shape_(shape_of(heads_q, heads_kv, lengths)),
      lengths_(std::move(lengths)),
      broadcast_(broadcast),
      sinks(heads_q),
      alibi_slopes(shape_.batch, heads_q, 0),
      q_descale(shape_.batch, heads_q, 1),
      k_descale(shape_.batch, heads_kv, 1),
      v_descale(shape_.batch, heads_kv, 1),
      functions(problem),
      page_lists(every_page(problem, shape_)) {
  constexpr int kWindowKeys = 128;  // DeepSeek V4's.
  scalars.scale = 1 / std::sqrt(static_cast<float>(problem.head_dim));
  for (const CallField& field : scalar_features()) field.set(scalars, field.samples.back());
  for (int sequence = 0; sequence < shape_.batch; ++sequence) {
    const Lengths length = lengths_[sequence];
    key_masks_.emplace_back(problem.key_mask || problem.lists_tokens() ? length.kv : 0, 1);
    second_pool_keys.push_back(problem.has_second_pool() ? std::max(length.kv - kWindowKeys, length.kv / 2)
                                                         : 0);
    if (with_data && std::ranges::find(*with_data, sequence) == with_data->end()) continue;
    const size_t keys = size_t{1} * length.kv * heads_kv;
    Tensors& tensors = tensors_[sequence];
    tensors.q.resize(size_t{1} * length.q * heads_q * problem.head_dim);
    tensors.k.resize(keys * problem.head_dim);
    if (!problem.v_in_k) tensors.v.resize(keys * problem.head_dim_v);
    const size_t upstream_rows = problem.backward() ? size_t{1} * length.q * heads_q : 0;
    tensors.o = tensors.d_o = std::vector<float>(upstream_rows * problem.head_dim_v);
    tensors.lse = tensors.d_lse = std::vector<float>(upstream_rows);
    if (problem.tree_mask) tensors.tree_mask.resize(size_t{1} * length.q * length.kv, 1);
    if (problem.bias == BiasType::kNone) continue;
    const Lengths extent = broadcast.sequences ? Lengths{shape_.seqlen_q, shape_.seqlen_kv} : length;
    biases_[broadcast.sequences ? 0 : sequence].resize(size_t{1} * (broadcast.tokens ? 1 : extent.q) *
                                                       (broadcast.heads ? 1 : heads_q) * extent.kv);
  }
}

std::span<float> Inputs::q(int sequence, int position, int head) {
  return channels_of(tensors_.at(sequence).q, position, head, shape_.heads_q, problem_.head_dim);
}

std::span<float> Inputs::k(int sequence, int position, int head) {
  return channels_of(tensors_.at(sequence).k, position, head, shape_.heads_kv, problem_.head_dim);
}

std::span<float> Inputs::v(int sequence, int position, int head) {
  if (problem_.v_in_k) return k(sequence, position, head).first(problem_.head_dim_v);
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

Inputs::Upstream<float> Inputs::upstream(const Row& row) {
  Tensors& tensors = tensors_.at(row.sequence);
  const auto of = [&](std::vector<float>& tensor, int channels) {
    return channels_of(tensor, row.position, row.head, shape_.heads_q, channels);
  };
  return {of(tensors.o, problem_.head_dim_v), of(tensors.d_o, problem_.head_dim_v), of(tensors.lse, 1)[0],
          of(tensors.d_lse, 1)[0]};
}

Inputs::Upstream<const float> Inputs::upstream(const Row& row) const {
  const Upstream<float> values = const_cast<Inputs*>(this)->upstream(row);
  return {values.o, values.d_o, values.lse, values.d_lse};
}

std::span<uint8_t> Inputs::tree_mask(int sequence, int position) {
  if (!problem_.tree_mask) return {};
  return channels_of(tensors_.at(sequence).tree_mask, position, 0, 1, lengths_[sequence].kv);
}

std::span<float> Inputs::bias(int sequence, int position, int head) {
  if (problem_.bias == BiasType::kNone) return {};
  const int keys = lengths_[sequence].kv;
  return channels_of(biases_.at(broadcast_.sequences ? 0 : sequence), broadcast_.tokens ? 0 : position,
                     broadcast_.heads ? 0 : head, broadcast_.heads ? 1 : shape_.heads_q,
                     broadcast_.sequences ? shape_.seqlen_kv : keys)
      .first(keys);
}

std::span<const uint8_t> Inputs::tree_mask(int sequence, int position) const {
  return const_cast<Inputs*>(this)->tree_mask(sequence, position);
}

std::span<const float> Inputs::bias(int sequence, int position, int head) const {
  return const_cast<Inputs*>(this)->bias(sequence, position, head);
}

int Inputs::first_kept(int sequence) const {
  int key = 0;
  while (key < lengths_[sequence].kv && !keeps(sequence, key)) ++key;
  return key;
}

Reach Inputs::reach(int sequence, int position) const {
  return reach_of(problem_, lengths_[sequence], position, first_kept(sequence));
}

std::vector<bool> Inputs::listed_pages(int sequence, int head_kv) const {
  if (!problem_.lists_pages()) return {};
  std::vector<bool> listed(ceil_div(lengths_[sequence].kv, problem_.page_size));
  for (int entry = 0; entry < page_lists.sizes[2]; ++entry) {
    const auto page = static_cast<int>(page_lists[{sequence, head_kv, entry}]);
    if (page >= 0 && page < std::ssize(listed)) listed[page] = true;
  }
  return listed;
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
  std::mt19937_64 random(seed);
  for (auto& [sequence, tensors] : tensors_) {
    fill_normal(tensors.q, problem_.dtype, random);
    fill_normal(tensors.k, problem_.has_records() ? DataType::kBf16 : problem_.kv_dtype(), random);
    fill_normal(tensors.v, problem_.kv_dtype(), random);
    fill_normal(tensors.o, problem_.dtype, random);
    fill_normal(tensors.d_o, problem_.dtype, random);
  }
  // A float32 bias gets more bits than bf16 has, so that rounding it would show.
  const DataType bias_dtype = problem_.bias == BiasType::kFp32 ? DataType::kFp16 : problem_.output_dtype();
  for (auto& [sequence, bias] : biases_) fill_normal(bias, bias_dtype, random);
  round_to_records();
}

void Inputs::round_to_records() {
  if (!problem_.has_records()) return;
  for (const auto& [sequence, tensors] : tensors_) {
    for (int key = 0; key < lengths_[sequence].kv; ++key) {
      for (int head = 0; head < shape_.heads_kv; ++head)
        round_to_record(problem_.record, kv_dtype(sequence, key), key, k(sequence, key, head));
    }
  }
}

}  // namespace attune
