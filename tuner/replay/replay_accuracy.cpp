// A Replay's outputs, as the references take them.
#include <algorithm>

#include "tuner/replay/replay.h"
#include "tuner/replay/saved_gradients.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/gradient_accuracy.h"

namespace attune {
namespace {

// `values` has its size already. The tensor is F32, or of O's type.
template <class Values>
void read_values(const SavedBatch& batch, const Tensor& tensor, int64_t offset_bytes, Values&& values) {
  for (size_t index = 0; index < values.size(); ++index) {
    values[index] = tensor.dtype == "F32"
                        ? value_at<float>(data_of(&tensor), offset_bytes + 4 * index)
                        : decode(batch.problem.output_dtype(),
                                 value_at<uint16_t>(data_of(&tensor), offset_bytes + 2 * index));
  }
}

float lse_of(const SavedBatch& batch, const Tensor& tensor, const Row& row) {
  return value_at<float>(data_of(&tensor), batch.lse_offset_bytes(row));
}

// A Row of dK or dV names a key and a KV head.
int64_t key_offset_bytes(const SavedBatch& batch, const attune_tensor& tensor, const Row& key) {
  return row_offset_bytes(tensor, key.sequence, batch.token_of_key(key.sequence, key.position), key.head);
}

}  // namespace

Accuracy compare_outputs(const SavedBatch& batch, const Replay& replay) {
  const Inputs inputs = batch.inputs(Pass::kForward);
  Results results;
  for (const Row& row : inputs.rows()) {
    RowResult& result = results[row] = {std::vector<double>(batch.problem.head_dim_v),
                                        lse_of(batch, replay.outputs.at("lse"), row)};
    read_values(batch, replay.outputs.at("o"), batch.offset_bytes(batch.args.o, row), result.o);
    if (batch.problem.largest_scores)
      result.largest_score = lse_of(batch, replay.outputs.at("largest_scores"), row);
  }
  return compare(inputs, results);
}

Accuracy compare_gradients(const SavedBatch& batch, const Replay& replay) {
  const Call& args = batch.args;
  Inputs inputs = batch.inputs(Pass::kBackward);
  for (const Row& row : inputs.rows()) {
    const auto [o, d_o, lse, d_lse] = inputs.upstream(row);
    read_values(batch, replay.outputs.at("o"), batch.offset_bytes(args.o, row), o);
    read_values(batch, batch.tensors.at("do"), batch.offset_bytes(args.o, row), d_o);
    lse = lse_of(batch, replay.outputs.at("lse"), row);
    if (batch.tensors.contains("dlse")) d_lse = lse_of(batch, batch.tensors.at("dlse"), row);
  }
  Gradients gradients = zero_gradients(inputs);
  gradients.erase(Gradient::kDelta);
  const auto read = [&](Gradient gradient, const Tensor& tensor, const auto& offset_bytes) {
    for (auto& [row, values] : gradients[gradient]) read_values(batch, tensor, offset_bytes(row), values);
  };
  const Tensors& outputs = replay.outputs;
  read(Gradient::kQ, outputs.at("dq"), [&](Row row) { return batch.offset_bytes(args.q, row); });
  read(Gradient::kK, outputs.at("dk"), [&](Row key) { return key_offset_bytes(batch, args.kv.k, key); });
  read(Gradient::kV, outputs.at("dv"), [&](Row key) { return key_offset_bytes(batch, args.kv.v, key); });
  if (batch.problem.sinks)
    read(Gradient::kSinks, outputs.at("dsinks"), [](Row row) { return int64_t{4} * row.head; });
  if (batch.problem.bias != BiasType::kNone)
    read(Gradient::kBias, replay.dbias_by_row,
         [&](Row row) { return batch.offset_bytes(dbias_strides(batch), row); });
  return compare(inputs, gradients);
}

}  // namespace attune
