#include "arguments.h"

#include <cmath>

#include "core/kernel_args.h"
#include "functions.h"
#include "plans.h"
#include "sparse.h"

namespace attune::binding {
namespace {

// Rows that repeat are copied once, and zeros fill the further channels.
Tensor compact_copy(Launcher& launcher, Tensor tensor, int64_t channels) {
  for (int axis = 0; axis < tensor.rank() - 1; ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = std::min<int64_t>(tensor.shape[axis], 1);
  }
  const char* make = channels == tensor.shape[-1] ? "new_empty" : "new_zeros";
  Tensor copy = launcher.hold(tensor.object.attr(make)(tensor.shape.ending(1, {channels}).list()));
  copy.narrowed(tensor.shape[-1]).view().attr("copy_")(tensor.view());
  return copy;
}

Tensor addressable(Launcher& launcher, const char* name, const Tensor& tensor, Access access, int alignment) {
  auto offsets = reinterpret_cast<int64_t>(tensor.data);
  for (int axis = 0; axis < tensor.rank() - 1; ++axis) offsets |= tensor.stride_bytes(axis);
  const bool fits = offsets % alignment == 0 && tensor.stride_bytes(-1) == tensor.element_bytes();
  if (fits || tensor.elements() == 0) return tensor;
  if (access == Access::kWritten)
    refuse(std::string(name) + " needs contiguous rows that are aligned to " + std::to_string(alignment) +
           " bytes");
  return compact_copy(launcher, tensor, tensor.shape[-1]);
}

attune_tensor strided(Launcher& launcher, const Tensor& tensor, Access access) {
  return {launcher.address(tensor, access), tensor.outer_stride_bytes(-4), tensor.stride_bytes(-3),
          tensor.stride_bytes(-2)};
}

template <class Element>
const Element* array(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor, Dtype dtype,
                     int64_t count) {
  if (!tensor) return nullptr;
  require_dtype(name, *tensor, {dtype});
  require_shape(name, *tensor, {count});
  return launcher.address<Element>(with_unit_stride(launcher, *tensor));
}

attune_head_values head_values(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor,
                               int64_t batch, int64_t heads) {
  if (!tensor) return {};
  require_dtype(name, *tensor, {Dtype::kFp32});
  const Tensor values = tensor->broadcast(name, {batch, heads});
  return {launcher.address<float>(values), values.stride_bytes(0), values.stride_bytes(1)};
}

void bind_vectorized(Launcher& launcher, const Tensor& given_k, Tensor given_v, Access access,
                     attune_kv& kv) {
  const Tensor k = addressable(launcher, "k", given_k, access, kVectorBytes);
  kv.k = {launcher.address(k, access), k.stride_bytes(0), k.stride_bytes(3), k.stride_bytes(1)};
  kv.k_group_stride_bytes = k.stride_bytes(2) != 0 ? k.stride_bytes(2) : kVectorBytes;
  if (given_v.rank() == 4) {
    // From [N, H, Dv, P] to [N, H, P / x, Dv, x].
    const int64_t x = given_k.shape[-1], stride = given_v.strides[-1];
    given_v.shape = given_v.shape.ending(2, {given_v.shape[-1] / x, given_v.shape[-2], x});
    given_v.strides = given_v.strides.ending(2, {stride * x, given_v.strides[-2], stride});
  }
  const Tensor v = addressable(launcher, "v", given_v, access, kVectorBytes);
  kv.v = {launcher.address(v, access), v.stride_bytes(0), v.stride_bytes(2), v.stride_bytes(1)};
  kv.v_channel_stride_bytes = v.stride_bytes(3);
}

void bind_page_ids(Launcher& launcher, const Inputs& inputs, attune_kv& kv) {
  const Options& options = inputs.options;
  if (const auto& given = options.token_lists ? options.token_lists : options.block_table) {
    require_dtype("block_table", *given, {Dtype::kInt32});
    require_shape("block_table", *given, {inputs.queries.batch, given->shape[-1]});
    const Tensor table = with_unit_stride(launcher, *given);
    kv.page_ids = launcher.address<int32_t>(table);
    kv.page_ids_size = table.shape[1];
    kv.page_ids_stride_bytes = table.strides[0] * table.element_bytes();
  } else if (const auto& list = options.kv_indices) {
    kv.page_ids_size = list->elements();
    kv.page_ids = indices(launcher, "kv_indices", list, kv.page_ids_size);
  }
}

void bind_scores(Launcher& launcher, const Inputs& inputs, attune_launch_args& args) {
  const Options& options = inputs.options;
  const Queries& queries = inputs.queries;
  args.scale = static_cast<float>(options.scale ? *options.scale : std::pow(queries.channels, -0.5));
  args.alibi_slopes =
      head_values(launcher, "alibi_slopes", options.alibi_slopes, queries.batch, queries.heads);
  args.q_descale = head_values(launcher, "q_descale", options.q_descale, queries.batch, inputs.keys.heads);
  std::optional<Tensor> sinks = options.sinks;
  if (sinks && sinks->dtype != Dtype::kFp32) sinks = launcher.hold(sinks->object.attr("float"_name)());
  args.sinks = array<float>(launcher, "sinks", sinks, Dtype::kFp32, queries.heads);
}

void bind_mask_and_bias(Launcher& launcher, const Inputs& inputs, attune_launch_args& args) {
  const Options& options = inputs.options;
  if (!options.key_mask && !options.bias) return;
  const int64_t width = args.mask_width = inputs.mask_width();
  const auto up_to_width = [&](const Tensor& by_key) {
    return options.max_seqlen_k && by_key.rank() > 0 ? by_key.narrowed(width) : by_key;
  };
  if (options.key_mask) {
    require_dtype("key_mask", *options.key_mask, {Dtype::kBool, Dtype::kUint8});
    Tensor mask = up_to_width(*options.key_mask);
    require_shape("key_mask", mask, {inputs.queries.batch, width});
    mask = with_unit_stride(launcher, mask);
    args.key_mask = launcher.address<uint8_t>(mask);
    args.key_mask_stride_bytes = mask.strides[0];
  }
  if (options.bias) {
    require_dtype("bias", *options.bias, {out_dtype(inputs.q), Dtype::kFp32});
    const Tensor bias = up_to_width(*options.bias).broadcast("bias", lse_shape(inputs.q).ending(0, {width}));
    args.bias = score_values(launcher, with_unit_stride(launcher, bias));
  }
}

void bind_tree(Launcher& launcher, const Inputs& inputs, attune_launch_args& args) {
  const auto &bits = inputs.options.tree_mask, &offsets = inputs.options.tree_mask_offsets;
  require(bits.has_value() == offsets.has_value(), "tree_mask and tree_mask_offsets go together");
  if (!bits) return;
  args.tree_mask = array<uint8_t>(launcher, "tree_mask", bits, Dtype::kUint8, bits->elements());
  args.tree_mask_bytes = int32("the size of tree_mask", bits->elements());
  args.tree_mask_offsets = indices(launcher, "tree_mask_offsets", offsets, inputs.queries.batch);
}

void bind_dropout(Launcher& launcher, const Inputs& inputs, attune_launch_args& args) {
  const Options& options = inputs.options;
  if ((options.scalar_bits & ATTUNE_SCORE_DROPOUT) == 0 || !options.dropout_seed) return;
  args.dropout_seed = array<uint64_t>(launcher, "dropout_seed", options.dropout_seed, Dtype::kInt64, 2);
  args.dropout_first_head = int32("dropout_first_head", options.dropout_first_head.value_or(0));
  args.dropout_sequence_ids =
      indices(launcher, "dropout_sequence_ids", options.dropout_sequence_ids, inputs.queries.batch);
}

}  // namespace

attune_array indexed(Launcher& launcher, const Tensor& tensor) {
  if (tensor.elements() == 0) return {};
  attune_array array{.data = launcher.address(tensor)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    array.sizes[axis] = tensor.shape[axis];
    array.strides_bytes[axis] = tensor.stride_bytes(axis);
  }
  return array;
}

const int32_t* indices(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor,
                       int64_t count) {
  return array<int32_t>(launcher, name, tensor, Dtype::kInt32, count);
}

Tensor with_unit_stride(Launcher& launcher, const Tensor& tensor) {
  if (tensor.strides[-1] == 1 || tensor.shape[-1] <= 1) return tensor;
  return launcher.hold(tensor.view().attr("contiguous")());
}

attune_tensor rows(Launcher& launcher, const char* name, const Tensor& tensor, Access access) {
  const int64_t channels = tensor.shape[-1];
  if (kernel_channels(channels) == channels)
    return strided(
        launcher, addressable(launcher, name, tensor, access, kRowChannels * tensor.element_bytes()), access);
  const Tensor padded = compact_copy(launcher, tensor, kernel_channels(channels));
  if (access == Access::kWritten) launcher.copy_at_end(tensor, padded.narrowed(channels));
  return strided(launcher, padded, access);
}

Tensor streamable(Launcher& launcher, const Tensor& tensor) {
  if (tensor.stride_bytes(-3) <= kMaxKvTokenStrideBytes) return tensor;
  return compact_copy(launcher, tensor, tensor.shape[-1]).broadcast("a copy", tensor.shape);
}

attune_lse row_values(Launcher& launcher, const char* name, const std::optional<Tensor>& tensor,
                      Access access) {
  if (!tensor || tensor->elements() == 0) return {};
  const Tensor values = with_unit_stride(launcher, *tensor);
  if (access == Access::kWritten && values.data != tensor->data)
    refuse(std::string(name) + " needs contiguous tokens");
  return {launcher.address<float>(values, access), values.outer_stride_bytes(-3), values.stride_bytes(-2)};
}

attune_tensor score_values(Launcher& launcher, const Tensor& tensor, Access access) {
  return strided(launcher, tensor.transposed(-2, -3), access);
}

attune_kv cache_args(Launcher& launcher, const Tensor& k, const Tensor& v, const Keys& keys, int64_t batch,
                     const Options& options, Access access) {
  attune_kv kv{.pages = keys.storage == ATTUNE_KV_PACKED ? 0 : k.shape[0],
               .k_descale = head_values(launcher, "k_descale", options.k_descale, batch, keys.heads),
               .v_descale = head_values(launcher, "v_descale", options.v_descale, batch, keys.heads)};
  if (keys.storage == ATTUNE_KV_VECTORIZED) {
    bind_vectorized(launcher, k, v, access, kv);
  } else {
    kv.k = pool_rows(launcher, "k", k, options.record, access);
    kv.v = keys.hold_values ? kv.k : rows(launcher, "v", v, access);
  }
  return kv;
}

attune_work_list_args work_list_args(Launcher& launcher, const Inputs& inputs) {
  const Options& options = inputs.options;
  const int64_t batch = inputs.queries.batch;
  int64_t keys = inputs.keys.storage == ATTUNE_KV_PACKED ? inputs.keys.tokens : 0;
  if (options.token_lists && !options.seqlens_k) keys = inputs.keys.longest;
  return {
      .struct_size = sizeof(attune_work_list_args),
      .stream = launcher.stream(),
      .batch = static_cast<int32_t>(batch),
      .queries = {inputs.queries.tokens, indices(launcher, "cu_seqlens_q", options.cu_seqlens_q, batch + 1)},
      .keys = {keys, indices(launcher, "cu_seqlens_k", options.cu_seqlens_k, batch + 1),
               indices(launcher, "the lengths of the keys", options.seqlens_k, batch)},
      .kv_starts = indices(launcher, "the left padding", options.starts_k, batch),
      .kv_indptr = indices(launcher, "kv_indptr", options.kv_indptr, batch + 1),
      .kv_last_page_len = indices(launcher, "kv_last_page_len", options.kv_last_page_len, batch)};
}

attune_launch_args launch_args(Launcher& launcher, const Inputs& inputs, const Tensor& out,
                               const std::optional<Tensor>& lse, Access results) {
  const Options& options = inputs.options;
  const attune_work_list_args lengths = work_list_args(launcher, inputs);
  attune_launch_args args = options.scalars;
  args.struct_size = sizeof(args);
  args.stream = launcher.stream();
  args.batch = lengths.batch;
  args.q = rows(launcher, "q", inputs.q);
  args.queries = lengths.queries;
  args.kv = cache_args(launcher, inputs.k, inputs.v, inputs.keys, args.batch, options,
                       options.k_new ? Access::kWritten : Access::kRead);
  args.kv.sequences = lengths.keys;
  args.kv.kv_starts = lengths.kv_starts;
  args.kv.kv_indptr = lengths.kv_indptr;
  args.kv.kv_last_page_len = lengths.kv_last_page_len;
  bind_page_ids(launcher, inputs, args.kv);
  args.o = rows(launcher, "out", out, results);
  args.lse = row_values(launcher, "lse", lse, results);
  bind_scores(launcher, inputs, args);
  bind_mask_and_bias(launcher, inputs, args);
  bind_tree(launcher, inputs, args);
  bind_dropout(launcher, inputs, args);
  bind_functions(launcher, options, args);
  bind_sparse(launcher, inputs, args);
  return args;
}

}  // namespace attune::binding
