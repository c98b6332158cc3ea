#include "tuner/replay/saved_features.h"

#include <fmt/format.h>

#include "core/integer.h"

namespace attune {
namespace {

constexpr int64_t kAny = TensorReader::kAny;

// The strides, in elements, that broadcast a tensor to `wanted` as NumPy would, or nothing if it cannot be.
std::optional<std::vector<int64_t>> broadcast(const std::vector<int64_t>& shape,
                                              const std::vector<int64_t>& wanted) {
  if (shape.size() > wanted.size()) return std::nullopt;
  std::vector<int64_t> strides(wanted.size() - shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && shape[axis] != wanted[strides.size()]) return std::nullopt;
    strides.push_back(shape[axis] == 1 ? 0 : row_major_stride(shape, axis));
  }
  return strides;
}

attune_head_values head_values(TensorReader& reader, const std::string& name, int batch, int heads) {
  if (!reader.has(name)) return {};
  const Tensor& tensor = reader.get(name, "F32", reader.get(name, "").shape, "");
  const auto strides = broadcast(tensor.shape, {batch, heads});
  if (!strides) refuse_shape(name, tensor, fmt::format("[1], [{1}] or [{0}, {1}]", batch, heads));
  if (tensor.bytes.empty()) return {};
  return {data_of<float>(&tensor), (*strides)[0] * 4, (*strides)[1] * 4};
}

void read_descales(SavedBatch& batch, TensorReader& reader) {
  const Shape& bounds = batch.bounds;
  Call& args = batch.args;
  if (!is_fp8(batch.problem.kv_dtype())) return;
  args.kv.k_descale = head_values(reader, "k_descale", bounds.batch, bounds.heads_kv);
  args.kv.v_descale = head_values(reader, "v_descale", bounds.batch, bounds.heads_kv);
  if (!is_fp8(batch.problem.dtype) || !reader.has("q_descale")) return;
  const std::vector<int64_t>& shape = reader.get("q_descale", "").shape;
  const bool by_query_head = !shape.empty() && shape.back() == bounds.heads_q;
  args.q_descale =
      head_values(reader, "q_descale", bounds.batch, by_query_head ? bounds.heads_q : bounds.heads_kv);
  if (!by_query_head) return;
  args.q_descale_group_stride_bytes = args.q_descale.head_stride_bytes;
  args.q_descale.head_stride_bytes *= bounds.group_size();
}

// Bools and bytes are stored alike.
const Tensor& byte_tensor(TensorReader& reader, const std::string& name, const std::vector<int64_t>& shape,
                          std::string_view axes) {
  return reader.get(name, reader.get(name, axes).dtype == "U8" ? "U8" : "BOOL", shape, axes);
}

void read_key_mask(SavedBatch& batch, TensorReader& reader) {
  const Tensor& mask = byte_tensor(reader, "key_mask", {batch.bounds.batch, kAny}, "[B, Sk]");
  if (mask.shape[1] < batch.bounds.seqlen_kv) {
    refuse_shape("key_mask", mask, fmt::format("at least {} keys wide", batch.bounds.seqlen_kv));
  }
  batch.args.key_mask = data_of<uint8_t>(&mask);
  batch.args.key_mask_stride_bytes = mask.shape[1];
}

void read_tree_mask(SavedBatch& batch, TensorReader& reader) {
  const Tensor& mask = byte_tensor(reader, "tree_mask", {batch.bounds.batch, kAny, kAny}, "[B, Sq, Sk]");
  if (mask.shape[1] < batch.bounds.seqlen_q || mask.shape[2] < batch.bounds.seqlen_kv) {
    refuse_shape("tree_mask", mask,
                 fmt::format("at least [B, {}, {}]", batch.bounds.seqlen_q, batch.bounds.seqlen_kv));
  }
  std::string bits, offsets;
  for (int sequence = 0; sequence < batch.bounds.batch; ++sequence) {
    const auto [queries, keys] = batch.lengths[sequence];
    const auto first = static_cast<int32_t>(bits.size());
    offsets.append(reinterpret_cast<const char*>(&first), sizeof(first));
    bits.resize(first + ceil_div(int64_t{queries} * keys, 8));
    if (bits.size() >= INT32_MAX) throw InputError("tree_mask has over 2 GiB of bits");
    for (int64_t bit = 0; bit < int64_t{queries} * keys; ++bit) {
      const bool sees = mask.bytes[(sequence * mask.shape[1] + bit / keys) * mask.shape[2] + bit % keys] != 0;
      bits[first + bit / 8] = static_cast<char>(bits[first + bit / 8] | int{sees} << bit % 8);
    }
  }
  bits += '\0';  // So that it is not null where no sequence has both queries and keys.
  batch.args.tree_mask = data_of<uint8_t>(&(batch.tensors["tree_mask"] = {"U8", {std::ssize(bits)}, bits}));
  batch.args.tree_mask_offsets =
      data_of<int32_t>(&(batch.tensors["tree_mask_offsets"] = {"I32", {batch.bounds.batch}, offsets}));
  batch.args.tree_mask_bytes = static_cast<int32_t>(bits.size());
  reader.get("tree_mask_offsets", "");
}

// Kernels number the bias's tokens like Q's, so one for each sequence is packed if Q is.
void pack_bias(SavedBatch& batch, int64_t row_bytes) {
  const attune_tensor by_sequence = batch.args.bias;
  const int heads = by_sequence.head_stride_bytes == 0 ? 1 : batch.bounds.heads_q;
  const attune_tensor packed{nullptr, 0, heads * row_bytes, heads == 1 ? 0 : row_bytes};
  std::string bytes(batch.args.queries.tokens * packed.token_stride_bytes, '\0');
  for (Row row; row.sequence < batch.bounds.batch; ++row.sequence) {
    for (row.position = 0; row.position < batch.lengths[row.sequence].q; ++row.position) {
      for (row.head = 0; row.head < heads; ++row.head) {
        const int64_t from = row_offset_bytes(by_sequence, row.sequence, row.position, row.head);
        batch.tensors.at("bias").bytes.copy(&bytes[batch.offset_bytes(packed, row)], row_bytes, from);
      }
    }
  }
  batch.tensors.at("bias").bytes = std::move(bytes);
  batch.args.bias = packed;
  batch.args.bias.data = data_of(&batch.tensors.at("bias"));
}

void read_bias(SavedBatch& batch, TensorReader& reader) {
  const Tensor& bias = reader.get("bias", "");
  const bool wide = bias.dtype == "F32";
  if (!wide && bias.dtype != output_type_name(batch.problem)) {
    throw InputError(
        fmt::format("bias must be F32 or {}, not {}", output_type_name(batch.problem), bias.dtype));
  }
  batch.problem.bias = wide ? BiasType::kFp32 : BiasType::kOutputType;
  const Shape& bounds = batch.bounds;
  const bool packed = batch.args.queries.cu_seqlens != nullptr,
             by_sequence = !packed || bias.shape.size() == 4;
  const int64_t keys = bias.shape.empty() ? 0 : bias.shape.back();
  const int64_t tokens =
      packed && by_sequence ? std::max<int64_t>(bias.shape[2], bounds.seqlen_q) : batch.args.queries.tokens;
  const auto strides = broadcast(bias.shape, {bounds.batch, bounds.heads_q, tokens, keys});
  if (!strides || keys < bounds.seqlen_kv) {
    refuse_shape("bias", bias,
                 fmt::format("[{}, {}, {}, at least {}], or broadcast to that in all but the keys{}",
                             bounds.batch, bounds.heads_q, packed ? bounds.seqlen_q : tokens,
                             bounds.seqlen_kv, packed ? "; or [Hq, T, Sk] or [T, Sk]" : ""));
  }
  const int bytes = wide ? 4 : 2;
  batch.args.bias = {data_of(&bias), (*strides)[0] * bytes, (*strides)[2] * bytes, (*strides)[1] * bytes};
  batch.bias_strides = {nullptr, (*strides)[0], (*strides)[2], (*strides)[1]};
  batch.bias_is_by_sequence = by_sequence;
  if (packed && by_sequence) pack_bias(batch, keys * bytes);
}

}  // namespace

void read_features(SavedBatch& batch, TensorReader& reader) {
  Problem& problem = batch.problem;
  const Shape& bounds = batch.bounds;
  if (reader.has("tree_mask_offsets"))
    throw InputError("the tensor tree_mask_offsets is unexpected: tree_mask is [B, Sq, Sk]");
  problem.key_mask = reader.has("key_mask");
  problem.tree_mask = reader.has("tree_mask");
  problem.alibi = reader.has("alibi_slopes");
  problem.sinks = reader.has("sinks");
  if (problem.key_mask) read_key_mask(batch, reader);
  if (problem.tree_mask) read_tree_mask(batch, reader);
  if (reader.has("bias")) read_bias(batch, reader);
  if (problem.sinks) batch.args.sinks = data_of<float>(&reader.get("sinks", "F32", {bounds.heads_q}, "[Hq]"));
  batch.args.alibi_slopes = head_values(reader, "alibi_slopes", bounds.batch, bounds.heads_q);
  read_descales(batch, reader);
}

void read_dropout(SavedBatch& batch, TensorReader& reader, const CallOptions& options) {
  if (reader.has("dropout_seed"))
    throw InputError("the tensor dropout_seed is unexpected: give --dropout-seed");
  if (!batch.problem.dropout) {
    if (options.dropout_seed || options.dropout_first_head || reader.has("dropout_sequence_ids"))
      throw InputError("--dropout-seed, --dropout-first-head and dropout_sequence_ids need --dropout");
    return;
  }
  const std::string text = options.dropout_seed.value_or("0");
  const size_t comma = text.find(',');
  const std::array<uint64_t, 2> seed = {
      parse_value<uint64_t>(text.substr(0, comma), "--dropout-seed"),
      comma == std::string::npos
          ? 0
          : parse_value<uint64_t>(text.substr(comma + 1), "the offset in --dropout-seed")};
  batch.tensors["dropout_seed"] = {"U64", {2}, {reinterpret_cast<const char*>(seed.data()), sizeof(seed)}};
  batch.args.dropout_seed = data_of<uint64_t>(&reader.get("dropout_seed", ""));
  batch.args.dropout_first_head = options.dropout_first_head.value_or(0);
  batch.args.dropout_sequence_ids =
      data_of<int32_t>(reader.optional_indices("dropout_sequence_ids", batch.bounds.batch, "[B]"));
}

}  // namespace attune
