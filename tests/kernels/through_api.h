// A DeviceBatch, as a user of the C API would run it.
#pragma once

#include <catch2/catch.hpp>

#include "attune/attune.h"
#include "core/integer.h"
#include "core/pack.h"
#include "runtime/description.h"
#include "tuner/verify/device_batch.h"

namespace attune {

inline void must(attune_status status) {
  if (status != ATTUNE_OK) FAIL(attune_last_error());
}

template <class Element = void>
const Element* pointer_to(uint64_t address) {
  return reinterpret_cast<const Element*>(address);
}

// Any device memory, whoever owns it.
inline std::string bytes_at(const Gpu& gpu, const void* memory, size_t size) {
  std::string bytes(size, '\0');
  gpu.synchronize();
  const DriverCall<void*, const void*, size_t> download(gpu.device(), "hipMemcpyDtoH", "cuMemcpyDtoH_v2");
  if (size > 0) download(bytes.data(), memory, size);
  return bytes;
}

inline attune_plan_desc desc_for(Problem problem, const Layout& layout, int splits, int options = 0) {
  if (problem.paged()) problem.page_size = layout.args.page_size;
  attune_plan_desc desc = plan_desc(problem, layout.bounds);
  desc.max_tokens_q = layout.max_tokens_q;
  desc.splits = splits;
  desc.options |= options | (layout.kv_starts.empty() ? 0 : ATTUNE_OPTION_KV_STARTS);
  return desc;
}

// Without the workspace.
inline attune_launch_args args_for(const Problem& problem, const DeviceBatch& batch) {
  const KernelArgs& from = batch.args();
  const Layout& layout = batch.layout();
  const auto tensor = [](const TensorArg& arg, bool packed) {
    return attune_tensor{pointer_to(arg.address), packed ? 0 : arg.outer_stride_bytes, arg.token_stride_bytes,
                         arg.head_stride_bytes};
  };
  const auto values = [](const HeadValuesArg& arg) {
    return attune_head_values{pointer_to<float>(arg.address), arg.batch_stride_bytes, arg.head_stride_bytes};
  };
  const auto indices = pointer_to<int32_t>;
  const bool packed_q = from.cu_seqlens_q != 0, packed_kv = from.cu_seqlens_k != 0;
  attune_kv kv{.k = tensor(from.k, packed_kv),
               .v = problem.v_in_k ? attune_tensor{} : tensor(from.v, packed_kv),
               .k_group_stride_bytes = from.k_group_stride_bytes,
               .v_channel_stride_bytes = from.v_channel_stride_bytes,
               .sequences = {0, indices(from.cu_seqlens_k), indices(from.seq_lens)},
               .kv_starts = indices(from.kv_starts),
               .page_ids = indices(from.block_table),
               .page_ids_stride_bytes = from.block_table_stride_bytes,
               .kv_indptr = indices(from.kv_indptr),
               .kv_last_page_len = indices(from.kv_last_page_len),
               .k_descale = values(from.k_descale),
               .v_descale = values(from.v_descale)};
  const auto k_bytes = static_cast<int64_t>(layout.k_bytes);
  if (problem.paged()) {
    if (from.seq_lens == 0 && from.kv_indptr == 0) kv.sequences.tokens = from.seqlen_kv;
    kv.pages = ceil_div(k_bytes, from.k.outer_stride_bytes);
    kv.page_ids_size =
        from.kv_indptr != 0 ? std::ssize(layout.block_table) : from.block_table_stride_bytes / 4;
  } else {
    kv.sequences.tokens =
        packed_kv || from.seq_lens != 0 ? ceil_div(k_bytes, from.k.token_stride_bytes) : from.seqlen_kv;
  }
  const Shape& bounds = layout.bounds;
  const int32_t most_tree_mask_bytes =
      bounds.batch * ceil_div(int64_t{bounds.seqlen_q} * bounds.seqlen_kv, 8);
  return {.struct_size = sizeof(attune_launch_args),
          .batch = bounds.batch,
          .scale = from.scale,
          .q = tensor(from.q, packed_q),
          .queries = {packed_q ? layout.max_tokens_q : bounds.seqlen_q, indices(from.cu_seqlens_q),
                      indices(from.seq_lens_q)},
          .kv = kv,
          .o = tensor(from.o, packed_q),
          .lse = {pointer_to<float>(from.lse), packed_q ? 0 : from.lse_batch_stride_bytes,
                  from.lse_head_stride_bytes},
          .key_mask = pointer_to<uint8_t>(from.key_mask),
          .key_mask_stride_bytes = from.key_mask_stride_bytes,
          .tree_mask = pointer_to<uint8_t>(from.tree_mask),
          .tree_mask_offsets = indices(from.tree_mask_offsets),
          .tree_mask_bytes = from.tree_mask != 0 ? most_tree_mask_bytes : 0,
          .softcap = problem.softcap ? from.softcap : 0,
          .alibi_slopes = values(from.alibi_slopes),
          .bias = tensor(from.bias, packed_q),
          .sinks = pointer_to<float>(from.sinks),
          .q_descale = values(from.q_descale),
          .q_descale_group_stride_bytes = from.q_descale_group_stride_bytes};
}

// A plan from a pack of one kernel, with a poisoned workspace.
class ApiPlan {
 public:
  ApiPlan(const Gpu& gpu, const Kernel& kernel, const attune_plan_desc& desc) {
    const std::string pack = serialize(Pack{.kernels = {kernel}, .defaults = {0}});
    const attune_context_desc context_desc{sizeof(context_desc), gpu.info().name.c_str(), nullptr,
                                           pack.data(), pack.size()};
    attune_context* context = nullptr;
    must(attune_context_create(&context_desc, &context));
    const attune_status status = attune_plan_create(context, &desc, &plan_);
    attune_context_destroy(context);
    must(status);
    must(attune_plan_get_info(plan_, &info));
    workspace = Buffer(gpu, info.workspace_bytes);
  }
  ApiPlan(const ApiPlan&) = delete;
  ApiPlan& operator=(const ApiPlan&) = delete;
  ~ApiPlan() { attune_plan_destroy(plan_); }

  const attune_plan* get() const { return plan_; }

  template <class Args>
  Args with_workspace(Args args) const {
    args.workspace = workspace.pointer();
    args.workspace_bytes = workspace.size_bytes();
    return args;
  }

  void launch(const attune_launch_args& args) const {
    const attune_launch_args whole = with_workspace(args);
    must(attune_launch(plan_, &whole));
  }

  attune_status check_result(int batch) const {
    return attune_check_result(plan_, nullptr, workspace.pointer(), batch);
  }

  attune_plan_info info{sizeof(info)};
  Buffer workspace;

 private:
  attune_plan* plan_ = nullptr;
};

}  // namespace attune
