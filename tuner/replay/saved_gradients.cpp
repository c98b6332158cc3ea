#include "tuner/replay/saved_gradients.h"

#include "tuner/verify/elements.h"

namespace attune {

void read_output_gradients(SavedBatch& batch, TensorReader& reader, const CallOptions& options) {
  if (!options.backward) {
    if (reader.has("do") || reader.has("dlse")) throw InputError("the tensors do and dlse need --backward");
    return;
  }
  if (const auto reason = why_no_backward(batch.problem)) throw InputError(*reason);
  attune_gradients& gradients =
      batch.gradients.emplace(attune_gradients{.struct_size = sizeof(attune_gradients), .d_o = batch.args.o});
  gradients.d_o.data = data_of(&reader.get("do", output_type_name(batch.problem), batch.o_shape, "[as o]"));
  if (!reader.has("dlse")) return;
  const auto* d_lse = data_of<float>(&reader.get("dlse", "F32", batch.lse_shape, "[as lse]"));
  if (d_lse != nullptr)
    gradients.d_lse = {d_lse, batch.args.lse.batch_stride_bytes, batch.args.lse.head_stride_bytes};
}

attune_tensor dbias_strides(const SavedBatch& batch) {
  const attune_tensor rows = as_tensor(batch.args.lse);
  const int64_t keys = batch.bounds.seqlen_kv;
  return {nullptr, rows.outer_stride_bytes * keys, rows.token_stride_bytes * keys,
          rows.head_stride_bytes * keys};
}

Tensor summed_bias_gradient(const SavedBatch& batch, const Tensor& by_row) {
  const Tensor& bias = batch.tensors.at("bias");
  std::vector<double> sums(bias.shape.empty() ? 1 : bias.shape[0] * row_major_stride(bias.shape, 0));
  for (Row row; row.sequence < batch.bounds.batch; ++row.sequence) {
    const Lengths length = batch.lengths[row.sequence];
    for (row.position = 0; row.position < length.q; ++row.position) {
      for (row.head = 0; row.head < batch.bounds.heads_q; ++row.head) {
        const int64_t from = batch.offset_bytes(dbias_strides(batch), row);
        const int64_t to = batch.bias_is_by_sequence
                               ? row_offset_bytes(batch.bias_strides, row.sequence, row.position, row.head)
                               : batch.offset_bytes(batch.bias_strides, row);
        for (int64_t key = 0; key < length.kv; ++key)
          sums[to + key] += value_at<float>(data_of(&by_row), from + 4 * key);
      }
    }
  }
  const std::vector<float> values(sums.begin(), sums.end());
  if (batch.problem.bias == BiasType::kFp32)
    return {bias.dtype,
            bias.shape,
            {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}};
  std::string bytes(values.size() * element_bytes(batch.problem.dtype), '\0');
  encode(batch.problem.dtype, values, reinterpret_cast<std::byte*>(bytes.data()));
  return {bias.dtype, bias.shape, std::move(bytes)};
}

}  // namespace attune
