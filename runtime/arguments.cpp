#include "runtime/arguments.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "core/launch_geometry.h"
#include "runtime/errors.h"

namespace attune {
namespace {

// For the tensors that are not in the table of a call's fields.
TensorArg tensor_arg(const char* name, const attune_tensor& tensor, Presence presence,
                     int alignment = kTensorAlignmentBytes) {
  const int64_t strides = tensor.outer_stride_bytes | tensor.token_stride_bytes | tensor.head_stride_bytes;
  return {array_arg(name, tensor.data, presence, alignment, strides), tensor.token_stride_bytes,
          tensor.head_stride_bytes, tensor.outer_stride_bytes};
}

HeadValuesArg lse_arg(const char* name, const attune_lse& lse, Presence presence) {
  return {array_arg(name, lse.data, presence, sizeof(float), lse.batch_stride_bytes | lse.head_stride_bytes),
          lse.batch_stride_bytes, lse.head_stride_bytes};
}

// A size that was forgotten would make the call do nothing, silently.
void require_size(const char* name, int64_t size, const void* data) {
  require(size >= 0 && size <= INT32_MAX, name, "must be from 0 to 2^31 - 1");
  require(size > 0 || data == nullptr, name, "is 0, but its array is not null");
}

void require_packed(const char* name, int64_t outer_stride_bytes) {
  require(outer_stride_bytes == 0, name, "is packed, so its outer stride must be 0");
}

void require_key_lengths(const attune_kv& kv) {
  const bool has_lengths = kv.kv_indptr != nullptr || kv.sequences.seq_lens != nullptr;
  require(has_lengths || kv.sequences.tokens > 0, "paged KV",
          "needs seq_lens or kv_indptr, or one length in sequences.tokens");
  require(!has_lengths || kv.sequences.tokens == 0, "kv.sequences.tokens",
          "has no meaning for pages that have lengths");
}

void check_pages(const Description& plan, const attune_kv& kv, int batch) {
  const bool listed = kv.kv_indptr != nullptr;
  require_key_lengths(kv);
  require(!listed || kv.page_ids_stride_bytes == 0, "kv.page_ids_stride_bytes", "must be 0 with kv_indptr");
  require_size("kv.pages", kv.pages, kv.k.data);
  require_size("kv.page_ids_size", kv.page_ids_size, kv.page_ids);
  require(listed || kv.page_ids_size > 0 || kv.pages == 0 || batch == 0, "kv.page_ids",
          "is empty, but a block table needs at least one column");
  require(kv.sequences.tokens <= kv.page_ids_size * plan.problem.keys_per_page_id(), "kv.sequences.tokens",
          "is more than a row of the block table holds");
}

void check_unpaged(const attune_kv& kv) {
  require((kv.pages | kv.page_ids_size | kv.page_ids_stride_bytes) == 0 && kv.page_ids == nullptr,
          "a page table", "has no meaning for packed KV");
  require_size("kv.sequences.tokens", kv.sequences.tokens, kv.k.data);
  if (kv.sequences.cu_seqlens == nullptr) return;
  require_packed("kv.k", kv.k.outer_stride_bytes);
  require_packed("kv.v", kv.v.outer_stride_bytes);
}

void check_kv_tensors(const Problem& problem, const attune_kv& kv) {
  const auto fields = [](const attune_tensor& tensor) {
    return std::tie(tensor.data, tensor.outer_stride_bytes, tensor.token_stride_bytes,
                    tensor.head_stride_bytes);
  };
  require(!problem.v_in_k || fields(kv.v) == fields(kv.k) || fields(kv.v) == fields({}), "kv.v",
          "must be all zero or equal to kv.k, since the plan has ATTUNE_OPTION_V_IN_K");
  // One cache has one scale, and V's is easily forgotten where there is no V.
  require(!problem.v_in_k || (kv.k_descale.data == nullptr) == (kv.v_descale.data == nullptr),
          "k_descale and v_descale", "go together where V is part of K");
  require(std::max(kv.k.token_stride_bytes, kv.v.token_stride_bytes) <= kMaxKvTokenStrideBytes,
          "the token stride of k or v", "is over 32 MiB");
  const auto inner_stride = [vectorized = problem.layout == KvLayout::kVectorized](const char* name,
                                                                                   int64_t bytes) {
    require(vectorized || bytes == 0, name, "has a meaning only for ATTUNE_KV_VECTORIZED");
    require(!vectorized ||
                (bytes > 0 && bytes <= kMaxVectorizedStrideBytes && bytes % kTensorAlignmentBytes == 0),
            name, "must be a positive multiple of 16 below 2 MiB");
  };
  inner_stride("kv.k_group_stride_bytes", kv.k_group_stride_bytes);
  inner_stride("kv.v_channel_stride_bytes", kv.v_channel_stride_bytes);
}

void bind_room(const Description& plan, const Call& call, KernelArgs& args) {
  const attune_kv& kv = call.kv;
  const int64_t tokens_q = query_tokens(call.batch, call.queries);
  args.max_tokens_q = static_cast<int32_t>(std::min<int64_t>(tokens_q, INT32_MAX));
  int64_t room = kv.sequences.tokens;
  if (plan.problem.paged()) {
    // Kernels count a sequence's tokens in 31 bits, and a row of a table is one sequence's.
    const int64_t most_ids =
        kv.kv_indptr != nullptr ? INT32_MAX : INT32_MAX / plan.problem.keys_per_page_id();
    room = kv.pages == 0 ? 0 : std::min(kv.page_ids_size, most_ids);
    args.last_page = static_cast<int32_t>(kv.pages - 1);
  }
  args.kv_room = static_cast<int32_t>(room);
  args.most_keys = kMaxSeqlen;
}

// Only a mask or a bias has a size that the plan's bound stands for.
void bind_most_keys(const Description& plan, const Call& call, KernelArgs& args) {
  const bool has_width = plan.problem.key_mask || plan.problem.bias != BiasType::kNone;
  require(call.mask_width >= 0, "mask_width", "is negative");
  require(has_width || call.mask_width == 0, "mask_width", "has no meaning without a key mask or a bias");
  if (has_width && call.mask_width == 0) args.most_keys = plan.bounds.seqlen_kv;
  if (call.mask_width > 0)
    args.most_keys = static_cast<int32_t>(std::min<int64_t>(args.most_keys, call.mask_width));
}

// Follows the table, and sets the arguments that are no copy of one field.
void complete_sequences(const Description& plan, const Call& call, KernelArgs& args) {
  const Problem& problem = plan.problem;
  const attune_kv& kv = call.kv;
  require(kv.kv_starts == nullptr || plan.kv_starts, "kv.kv_starts", "needs ATTUNE_OPTION_KV_STARTS");
  check_kv_tensors(problem, kv);
  if (problem.paged()) {
    check_pages(plan, kv, call.batch);
  } else {
    check_unpaged(kv);
  }
  if (problem.v_in_k) args.v = args.k;
  args.page_size = plan.problem.keys_per_page_id();
  bind_room(plan, call, args);
  if ((args.cu_seqlens_k | args.seq_lens | args.kv_indptr) == 0) {
    // Left padding, which is on the device, may account for any excess, and so may pages that are not listed.
    require(kv.sequences.tokens <=
                (kv.kv_starts != nullptr || problem.lists_pages() ? INT32_MAX : plan.bounds.seqlen_kv),
            "kv.sequences.tokens", "is over the plan's max_seqlen_kv");
    args.seqlen_kv = static_cast<int32_t>(kv.sequences.tokens);
  }
  // Kernels count a dense batch's tokens by max_seqlen_q, and max_tokens_q has room only for the real ones.
  if (args.cu_seqlens_q == 0) args.max_seqlen_q = args.seqlen_q = static_cast<int32_t>(call.queries.tokens);
}

// What an append by slot has in the place of `complete_sequences`.
void complete_slots(const Description& plan, const attune_append_args& call, AppendArgs& args) {
  const Problem& problem = plan.problem;
  const attune_kv& kv = call.kv;
  require(problem.paged(), "slots", "have no meaning for packed KV");
  require(!plan.check_indices, "slots", "need a plan without ATTUNE_OPTION_CHECK_INDICES");
  require(call.batch == 1, "batch", "must be 1 with slots");
  require((args.cu_seqlens_q | args.seq_lens_q | args.seq_lens | args.kv_starts | args.kv_indptr |
           args.block_table) == 0 &&
              (kv.sequences.tokens | kv.page_ids_size | kv.page_ids_stride_bytes) == 0,
          "lengths and page ids", "have no meaning with slots");
  check_kv_tensors(problem, kv);
  require_size("kv.pages", kv.pages, kv.k.data);
  require(kv.pages * problem.page_size <= INT32_MAX, "the pool", "has 2^31 slots or more");
  if (problem.v_in_k) args.v = args.k;
  args.page_size = problem.page_size;
  args.last_page = static_cast<int32_t>(kv.pages - 1);
  args.slots = array_arg("slots", call.slots, Presence::kRequired, sizeof(int64_t));
}

// An input may repeat a row, but in an output a stride of 0 is one that was forgotten.
void require_own_rows(const char* name, const attune_tensor& output, int64_t batch, int64_t tokens,
                      int heads) {
  const auto apart = [](int64_t stride_bytes, int64_t count) { return stride_bytes != 0 || count <= 1; };
  require(output.data == nullptr ||
              (apart(output.outer_stride_bytes, batch) && apart(output.token_stride_bytes, tokens) &&
               apart(output.head_stride_bytes, heads)),
          name, "has a stride of 0, so its rows would overwrite each other");
}

void require_own_rows(const attune_tensor& o, const attune_lse& lse, int batch, int64_t tokens, int heads) {
  require_own_rows("o", o, batch, tokens, heads);
  require_own_rows("lse", as_tensor(lse), batch, tokens, heads);
}

void require_own_slots(const Description& plan, const attune_kv& kv, int batch) {
  const Problem& problem = plan.problem;
  const int64_t outer = problem.paged() ? kv.pages : kv.sequences.cu_seqlens != nullptr ? 1 : batch;
  const int64_t tokens = problem.paged() ? problem.page_size : kv.sequences.tokens;
  const int tokens_per_stride =
      problem.layout == KvLayout::kVectorized ? kTensorAlignmentBytes / element_bytes(problem.kv_dtype()) : 1;
  require_own_rows("kv.k", kv.k, outer, tokens, plan.bounds.heads_kv);
  require_own_rows("kv.v", kv.v, outer, tokens / tokens_per_stride, plan.bounds.heads_kv);
  if (kv.kv_indptr == nullptr)
    require_own_rows("kv.page_ids", {kv.page_ids, kv.page_ids_stride_bytes}, batch, 1, 1);
}

void require_tokens(const Description& plan, const Call& call) {
  const bool packed = call.queries.cu_seqlens != nullptr;
  require(packed || call.queries.tokens <= plan.bounds.seqlen_q, "queries.tokens",
          "is over the plan's max_seqlen_q");
  require(query_tokens(call.batch, call.queries) <= plan.max_tokens_q, "the batch",
          "has more query tokens than the plan's max_tokens_q");
}

void check_queries(const Description& plan, const Call& call) {
  const bool packed = call.queries.cu_seqlens != nullptr;
  require_size("queries.tokens", call.queries.tokens, call.q.data);
  require_tokens(plan, call);
  if (packed) {
    require_packed("q", call.q.outer_stride_bytes);
    require_packed("o", call.o.outer_stride_bytes);
    require_packed("bias", call.bias.outer_stride_bytes);
    require(call.lse.batch_stride_bytes == 0, "lse", "is packed, so its batch stride must be 0");
  }
  require_own_rows(call.o, call.lse, packed ? 1 : call.batch, call.queries.tokens, plan.bounds.heads_q);
}

// The token axis of the queries or of the keys, for the gradients that lie along it.
struct Axis {
  attune_sequences sequences;
  int batch, heads;

  bool is_packed() const { return sequences.cu_seqlens != nullptr; }
  bool is_empty() const { return batch == 0 || sequences.tokens == 0; }
  int outer() const { return is_packed() ? 1 : batch; }

  void require_outer(const char* name, int64_t outer_stride_bytes) const {
    if (is_packed()) require_packed(name, outer_stride_bytes);
  }
  TensorArg input(const char* name, const attune_tensor& tensor, Presence presence,
                  int alignment = kTensorAlignmentBytes) const {
    require_outer(name, tensor.outer_stride_bytes);
    return tensor_arg(name, tensor, presence, alignment);
  }
  TensorArg output(const char* name, const attune_tensor& tensor, Presence presence,
                   int alignment = kTensorAlignmentBytes) const {
    require_own_rows(name, tensor, outer(), sequences.tokens, heads);
    return input(name, tensor, presence, alignment);
  }
};

}  // namespace

void require_batch(const Description& plan, int32_t batch) {
  require(batch >= 0 && batch <= plan.bounds.batch, "batch", "must be from 0 to the plan's max_batch");
}

KernelArgs attention_args(const Description& plan, const Call& call, KernelArgs args) {
  require_batch(plan, call.batch);
  require(std::isfinite(call.scale), "scale", "is not finite");
  check_queries(plan, call);
  bind_fields(plan, call, args);
  complete_sequences(plan, call, args);
  bind_most_keys(plan, call, args);
  require(call.tree_mask != nullptr || call.tree_mask_bytes == 0, "tree_mask", "is null, but has a size");
  require_size("tree_mask_bytes", call.tree_mask_bytes, call.tree_mask);
  require(call.dropout < 1, "dropout", "must be below 1");
  require(call.dropout_first_head >= 0, "dropout_first_head", "is negative");
  require(plan.problem.dropout || call.dropout_first_head == 0, "dropout_first_head",
          "needs ATTUNE_SCORE_DROPOUT");
  return args;
}

BackwardArgs backward_args(const Description& plan, const Call& call, const attune_gradients& gradients) {
  const Problem& problem = plan.problem;
  BackwardArgs args;
  bind_heads(args, plan.bounds);
  static_cast<KernelArgs&>(args) = attention_args(plan, call, args);
  require(call.work_list == nullptr, "work_list", "has no meaning for the backward pass");
  require(std::max(call.q.token_stride_bytes, gradients.d_o.token_stride_bytes) <= kMaxKvTokenStrideBytes,
          "the token stride of q or d_o", "is over 32 MiB");

  const Axis queries{call.queries, call.batch, plan.bounds.heads_q};
  const Axis keys{call.kv.sequences, call.batch, plan.bounds.heads_kv};
  require(call.lse.data != nullptr || queries.is_empty(), "lse", "is null, but the backward pass reads it");
  args.d_o = queries.input("d_o", gradients.d_o, required_unless(queries.is_empty()));
  args.d_q = queries.output("d_q", gradients.d_q, required_unless(queries.is_empty()));
  args.d_k = keys.output("d_k", gradients.d_k, required_unless(keys.is_empty()));
  args.d_v = keys.output("d_v", gradients.d_v, required_unless(keys.is_empty()));
  const bool has_bias = problem.bias != BiasType::kNone;
  args.d_bias = queries.output("d_bias", gradients.d_bias,
                               has_bias ? Presence::kOptional : Presence::kRefused, sizeof(float));
  require(args.d_bias.address == 0 || call.mask_width > 0, "mask_width", "must be given with d_bias");
  args.d_sinks = array_arg("d_sinks", gradients.d_sinks,
                           problem.sinks ? Presence::kOptional : Presence::kRefused, sizeof(float));

  args.d_lse = lse_arg("d_lse", gradients.d_lse, Presence::kOptional);
  args.delta = lse_arg("delta", gradients.delta, Presence::kOptional);
  queries.require_outer("d_lse", args.d_lse.batch_stride_bytes);
  queries.require_outer("delta", args.delta.batch_stride_bytes);
  require_own_rows("delta", as_tensor(gradients.delta), queries.outer(), call.queries.tokens, queries.heads);
  args.row_stats.head_stride_bytes = call.queries.tokens * int64_t{sizeof(RowStats)};
  args.row_stats.batch_stride_bytes =
      queries.is_packed() ? 0 : args.row_stats.head_stride_bytes * queries.heads;
  args.tokens_q = static_cast<int32_t>(call.queries.tokens);
  args.by_tokens_q = DivisorArg::of(std::max(args.tokens_q, 1));
  return args;
}

// A list has no use for the tensors, so it takes the lengths as they are. Attention holds them to its room.
KernelArgs list_args(const Description& plan, const attune_work_list_args& call, KernelArgs args) {
  const Problem& problem = plan.problem;
  require_batch(plan, call.batch);
  require(call.reserved == 0, "reserved", "must be 0");
  require_size("queries.tokens", call.queries.tokens, nullptr);
  require_size("keys.tokens", call.keys.tokens, nullptr);
  require(call.kv_starts == nullptr || plan.kv_starts, "kv_starts", "needs ATTUNE_OPTION_KV_STARTS");
  const Call lengths{.batch = call.batch,
                     .queries = call.queries,
                     .kv = {.sequences = call.keys,
                            .kv_starts = call.kv_starts,
                            .kv_indptr = call.kv_indptr,
                            .kv_last_page_len = call.kv_last_page_len}};
  require_tokens(plan, lengths);
  bind_length_fields(plan, lengths, args);
  bind_room(plan, lengths, args);
  if (problem.paged()) {
    require_key_lengths(lengths.kv);
    args.kv_room = INT32_MAX / (call.kv_indptr != nullptr ? 1 : plan.problem.keys_per_page_id());
  }
  args.batch = call.batch;
  args.page_size = plan.problem.keys_per_page_id();
  args.seqlen_q = static_cast<int32_t>(call.queries.tokens);
  args.seqlen_kv = static_cast<int32_t>(call.keys.tokens);
  return args;
}

Call as_call(const attune_append_args& append) {
  return {
      .batch = append.batch, .queries = append.new_tokens, .kv = append.kv, .workspace = append.workspace};
}

AppendArgs append_args(const Description& plan, const attune_append_args& call) {
  require(!plan.problem.lists_tokens(), "a plan with token lists", "cannot append; use one for plain pages");
  require_batch(plan, call.batch);
  require(call.reserved == 0, "reserved", "must be 0");
  require_size("new_tokens.tokens", call.new_tokens.tokens, call.new_k.data);
  AppendArgs args;
  const Call shared = as_call(call);
  bind_sequence_fields(plan, shared, args);
  if (call.slots != nullptr) {
    complete_slots(plan, call, args);
  } else {
    complete_sequences(plan, shared, args);
  }
  require_own_slots(plan, call.kv, call.batch);
  const bool packed = call.new_tokens.cu_seqlens != nullptr;
  const int64_t tokens = call.new_tokens.tokens * (packed ? std::min(call.batch, 1) : call.batch);
  require(tokens <= INT32_MAX, "the batch", "has over 2^31 new tokens");
  if (packed) {
    require_packed("new_k", call.new_k.outer_stride_bytes);
    require_packed("new_v", call.new_v.outer_stride_bytes);
  }
  const Presence presence = required_unless(tokens == 0);
  args.new_k = tensor_arg("new_k", call.new_k, presence);
  args.new_v = tensor_arg("new_v", call.new_v, plan.problem.v_in_k ? Presence::kRefused : presence);
  args.tokens = static_cast<int32_t>(tokens);
  args.batch = call.batch;
  args.heads_kv = plan.bounds.heads_kv;
  return args;
}

MergeArgs merge_args(const Description& plan, const attune_merge_args& call) {
  require(call.batch >= 0 && call.batch <= kMaxGridBatch, "batch", "must be from 0 to 65535");
  require_size("batch", call.batch, call.o.data);
  require_size("tokens", call.tokens, call.o.data);
  const Presence presence = required_unless(call.batch == 0 || call.tokens == 0);
  require_own_rows(call.o, call.lse, call.batch, call.tokens, plan.bounds.heads_q);
  return {.o_a = tensor_arg("o_a", call.o_a, presence),
          .o_b = tensor_arg("o_b", call.o_b, presence),
          .o = tensor_arg("o", call.o, presence),
          .lse_a = lse_arg("lse_a", call.lse_a, presence),
          .lse_b = lse_arg("lse_b", call.lse_b, presence),
          .lse = lse_arg("lse", call.lse, Presence::kOptional),
          .tokens = call.tokens,
          .heads = plan.bounds.heads_q};
}

uint64_t workspace_arg(const void* workspace, uint64_t bytes, uint64_t needed_bytes) {
  require(bytes >= needed_bytes, "workspace_bytes", "is less than the plan's workspace_bytes");
  return array_arg("workspace", workspace, required_unless(needed_bytes == 0), kTensorAlignmentBytes);
}

}  // namespace attune
