// A SavedBatch's values, as the reference takes them.
#include <utility>

#include "tuner/replay/saved_functions.h"
#include "tuner/replay/saved_lists.h"
#include "tuner/verify/elements.h"

namespace attune {
namespace {

float element_at(DataType dtype, const void* base, int64_t offset_bytes) {
  return decode(
      dtype, is_fp8(dtype) ? value_at<uint8_t>(base, offset_bytes) : value_at<uint16_t>(base, offset_bytes));
}

void read_row(const SavedBatch& batch, const Row& row, Inputs& inputs) {
  const Problem& problem = batch.problem;
  const Call& args = batch.args;
  int64_t at = batch.offset_bytes(args.q, row);
  for (float& value : inputs.q(row.sequence, row.position, row.head)) {
    value = element_at(problem.dtype, args.q.data, std::exchange(at, at + element_bytes(problem.dtype)));
  }
  at = batch.offset_bytes(args.bias, row);
  for (float& value : inputs.bias(row.sequence, row.position, row.head)) {
    value = problem.bias == BiasType::kFp32
                ? value_at<float>(args.bias.data, std::exchange(at, at + 4))
                : element_at(problem.output_dtype(), args.bias.data, std::exchange(at, at + 2));
  }
  int64_t bit = int64_t{row.position} * batch.lengths[row.sequence].kv;
  for (uint8_t& sees : inputs.tree_mask(row.sequence, row.position)) {
    sees = args.tree_mask[value_at<int32_t>(args.tree_mask_offsets, row.sequence * int64_t{4}) + bit / 8] >>
               bit % 8 &
           1;
    ++bit;
  }
}

// Nothing if the key's page or slot is outside the pool.
std::optional<KeyPlace> place_of_key(const SavedBatch& batch, int sequence, int key) {
  const Problem& problem = batch.problem;
  if (problem.lists_tokens()) return place_of_entry(batch, sequence, key);
  const int token = batch.token_of_key(sequence, key);
  if (!problem.paged()) return KeyPlace{&batch.args.kv.k, sequence, token};
  const int32_t page = batch.page_of(sequence, token);
  if (!batch.is_in_pool(page)) return std::nullopt;
  return KeyPlace{&batch.args.kv.k, page, token % problem.page_size, problem.page_size};
}

void read_key(const SavedBatch& batch, int sequence, int key, Inputs& inputs) {
  const Problem& problem = batch.problem;
  const attune_kv& kv = batch.args.kv;
  const auto place = place_of_key(batch, sequence, key);
  if (problem.lists_tokens()) inputs.key_mask(sequence)[key] = place.has_value();
  if (!place) return;
  const DataType dtype = inputs.kv_dtype(sequence, key);
  if (problem.has_records()) return decode_record(problem.record, dtype, *place, inputs.k(sequence, key, 0));
  const attune_tensor& pool = *place->pool;
  const int64_t token = place->token;
  const int64_t bytes = element_bytes(dtype), group = 16 / bytes;
  const bool vectorized = problem.layout == KvLayout::kVectorized;
  const int64_t k_token = token * pool.token_stride_bytes,
                k_group = vectorized ? kv.k_group_stride_bytes : 16;
  const int64_t v_token = vectorized ? token / group * kv.v.token_stride_bytes + token % group * bytes
                                     : token * kv.v.token_stride_bytes;
  for (int head = 0; head < batch.bounds.heads_kv; ++head) {
    const auto start = [&](const attune_tensor& of) {
      return place->outer * of.outer_stride_bytes + head * of.head_stride_bytes;
    };
    const std::span<float> k = inputs.k(sequence, key, head), v = inputs.v(sequence, key, head);
    for (int channel = 0; channel < problem.head_dim; ++channel) {
      k[channel] = element_at(dtype, pool.data,
                              start(pool) + k_token + channel / group * k_group + channel % group * bytes);
    }
    for (int channel = 0; channel < problem.head_dim_v && !problem.v_in_k; ++channel) {
      v[channel] =
          element_at(dtype, kv.v.data,
                     start(kv.v) + v_token + channel * (vectorized ? kv.v_channel_stride_bytes : bytes));
    }
  }
}

// Each `group` heads share a head stride, and lie `group_stride_bytes` apart.
void read_head_values(const attune_head_values& from, int batch, HeadValues& to, int group = 1,
                      int64_t group_stride_bytes = 0) {
  for (int sequence = 0; sequence < batch && from.data != nullptr; ++sequence) {
    for (int head = 0; head < to.heads(); ++head) {
      to(sequence, head) = value_at<float>(from.data, sequence * from.batch_stride_bytes +
                                                          head / group * from.head_stride_bytes +
                                                          head % group * group_stride_bytes);
    }
  }
}

}  // namespace

Inputs SavedBatch::inputs(Pass pass) const {
  Inputs inputs(with_pass(problem, pass), bounds.heads_q, bounds.heads_kv, lengths);
  copy_scalars(problem, args, inputs.scalars);
  for (const Row& row : inputs.rows()) read_row(*this, row, inputs);
  for (int sequence = 0; sequence < bounds.batch; ++sequence) {
    inputs.second_pool_keys[sequence] = second_list_length(*this, sequence);
    for (int key = 0; key < lengths[sequence].kv; ++key) {
      read_key(*this, sequence, key, inputs);
      if (problem.key_mask)
        inputs.key_mask(sequence)[key] = args.key_mask[sequence * args.key_mask_stride_bytes + key];
    }
  }
  inputs.functions = function_values(*this);
  if (problem.lists_pages()) inputs.page_lists = host_array(tensors.at("page_lists"), expr::Element::kI32);
  if (problem.sinks) std::memcpy(inputs.sinks.data(), args.sinks, inputs.sinks.size() * sizeof(float));
  if (problem.dropout) {
    inputs.scalars.dropout_first_head = args.dropout_first_head;
    inputs.dropout_seed = value_at<decltype(inputs.dropout_seed)>(args.dropout_seed, 0);
    for (int64_t sequence = 0; args.dropout_sequence_ids != nullptr && sequence < bounds.batch; ++sequence)
      inputs.dropout_sequence_ids.push_back(value_at<int32_t>(args.dropout_sequence_ids, sequence * 4));
  }
  read_head_values(args.alibi_slopes, bounds.batch, inputs.alibi_slopes);
  read_head_values(args.q_descale, bounds.batch, inputs.q_descale, bounds.group_size(),
                   args.q_descale_group_stride_bytes);
  read_head_values(args.kv.k_descale, bounds.batch, inputs.k_descale);
  read_head_values(args.kv.v_descale, bounds.batch, inputs.v_descale);
  return inputs;
}

}  // namespace attune
