#include "sparse.h"

#include "arguments.h"
#include "plans.h"

namespace attune::binding {
namespace {

// Records that are given as bytes are in OCP's dialect.
Dtype pool_dtype(const Tensor& pool) { return pool.dtype == Dtype::kUint8 ? Dtype::kE4m3fn : pool.dtype; }

void check_records(const char* name, const Tensor& pool, KvRecord record) {
  const RecordLayout layout = layout_of(record);
  require_dtype(name, pool, {Dtype::kUint8, Dtype::kE4m3fn, Dtype::kE4m3fnuz});
  require_shape(name, pool, pool.shape.ending(2, {1, layout.token_bytes()}));
  if (pool.strides[-1] != 1) refuse(std::string(name) + " needs contiguous records");
  if (layout.scales_follow_page() && pool.shape[1] > 1 && pool.strides[1] != layout.token_bytes())
    refuse(std::string(name) + " needs contiguous pages, since their scales follow their last rows");
}

void check_lists(const char* name, const Tensor& lists, int64_t batch) {
  require_dtype(name, lists, {Dtype::kInt32});
  if (lists.rank() != 2) refuse(std::string(name) + " must be [batch, entries]");
  require_shape(name, lists, {batch, lists.shape[1]});
}

void check_second_pool(const Inputs& inputs) {
  const Options& options = inputs.options;
  require(options.second_pool.has_value() == options.second_lists.has_value(),
          "second_pool and second_lists go together");
  require(options.second_pool || !options.second_lengths, "second_lengths needs second_pool");
  if (!options.second_pool) return;
  require(options.token_lists.has_value(), "second_pool needs token_lists");
  require(inputs.keys.hold_values, "with second_pool, v must be a view of k's first channels");
  const Tensor& pool = *options.second_pool;
  require(pool.rank() == 4, "second_pool must be [pages, page size, heads, dim]");
  if (options.record != KvRecord::kPlain) {
    check_records("second_pool", pool, options.record);
  } else {
    require_dtype("second_pool", pool, {inputs.k.dtype});
    require_shape("second_pool", pool, pool.shape.ending(2, {inputs.k.shape[2], inputs.k.shape[3]}));
  }
  check_lists("second_lists", *options.second_lists, inputs.queries.batch);
}

void check_page_lists(const Inputs& inputs, const Tensor& lists) {
  require(inputs.options.block_table || inputs.options.kv_indices,
          "page_lists needs block_table or kv_indices");
  require_dtype("page_lists", lists, {Dtype::kInt32});
  require(lists.rank() == 3 && lists.shape[2] > 0,
          "page_lists must be [batch, KV heads, entries], with at least one entry");
  lists.broadcast("page_lists", {inputs.queries.batch, inputs.keys.heads, lists.shape[2]});
}

}  // namespace

Keys listed_tokens_of(const Tensor& k, const Tensor& v, const Queries& queries, const Options& options) {
  require(!options.block_table && !options.kv_indices && !options.kv_indptr && !options.cu_seqlens_k,
          "token_lists hold slots, so they cannot go with page ids or cu_seqlens_k");
  require(!options.k_new, "token_lists cannot go with k_new; store the new tokens first");
  require(k.rank() == 4 && v.rank() == 4, "with token_lists, k and v must be [pages, page size, heads, dim]");
  const Tensor& lists = *options.token_lists;
  check_lists("token_lists", lists, queries.batch);
  require(lists.shape[1] > 0, "token_lists needs at least one entry in a list, which may be -1");
  require_shape("v", v, k.shape.ending(1, {v.shape[-1]}));
  const bool has_records = options.record != KvRecord::kPlain;
  if (has_records) {
    check_records("k", k, options.record);
  } else {
    require_shape("k", k, k.shape.ending(1, {queries.channels}));
  }
  return {.storage = ATTUNE_KV_PAGED,
          .tokens = k.shape[1],
          .longest = lists.shape[1],
          .heads = k.shape[2],
          .value_channels = v.shape[3],
          .hold_values = has_records || (v.shape[3] <= k.shape[3] && may_share_rows(k, v, options))};
}

void check_sparse(const Inputs& inputs) {
  const Options& options = inputs.options;
  require(options.record == KvRecord::kPlain || options.token_lists, "record needs token_lists");
  check_second_pool(inputs);
  if (options.page_lists) check_page_lists(inputs, *options.page_lists);
  if (!options.largest_scores) return;
  require_dtype("largest_scores", *options.largest_scores, {Dtype::kFp32});
  require_shape("largest_scores", *options.largest_scores, lse_shape(inputs.q));
}

void describe_sparse(const Inputs& inputs, attune_plan_desc& desc) {
  const Options& options = inputs.options;
  if (options.largest_scores) desc.options |= ATTUNE_OPTION_LARGEST_SCORES;
  if (options.flash_mla_lse) desc.options |= ATTUNE_OPTION_FLASH_MLA_LSE;
  if (options.page_lists) {
    desc.sparse = ATTUNE_SPARSE_PAGES;
    const int64_t listed =
        int64_t{int32("the length of a page list", options.page_lists->shape[2])} * desc.page_size;
    desc.max_seqlen_kv = static_cast<int32_t>(std::clamp<int64_t>(listed, 1, desc.max_seqlen_kv));
  }
  if (!options.token_lists) return;
  desc.sparse = ATTUNE_SPARSE_TOKENS;
  desc.record = static_cast<int32_t>(options.record);
  if (options.record != KvRecord::kPlain) desc.kv_dtype = static_cast<int32_t>(pool_dtype(inputs.k));
  if (!options.second_pool) return;
  desc.second_kv_dtype = static_cast<int32_t>(pool_dtype(*options.second_pool));
  desc.max_seqlen_kv = int32("the length of both lists", desc.max_seqlen_kv + options.second_lists->shape[1]);
}

attune_tensor pool_rows(Launcher& launcher, const char* name, const Tensor& pool, KvRecord record,
                        Access access) {
  if (record == KvRecord::kPlain) return rows(launcher, name, pool, access);
  // The tensor's last axis counts a token's scales, even where they lie after the page's rows.
  const RecordLayout layout = layout_of(record);
  return {.data = launcher.address(pool),
          .outer_stride_bytes = pool.stride_bytes(0),
          .token_stride_bytes = layout.scales_follow_page() ? layout.row_bytes : pool.stride_bytes(1)};
}

void bind_sparse(Launcher& launcher, const Inputs& inputs, attune_launch_args& args) {
  const Options& options = inputs.options;
  args.largest_scores = row_values(launcher, "largest_scores", options.largest_scores, Access::kWritten);
  if (options.page_lists) args.page_lists = indexed(launcher, *options.page_lists);
  if (!options.second_pool) return;
  const Tensor& pool = *options.second_pool;
  const Tensor lists = with_unit_stride(launcher, *options.second_lists);
  args.second_pool = {.k = pool_rows(launcher, "second_pool", pool, options.record, Access::kRead),
                      .pages = pool.shape[0],
                      .page_size = pool.shape[1],
                      .slots = launcher.address<int32_t>(lists),
                      .slots_size = lists.shape[1],
                      .slots_stride_bytes = lists.stride_bytes(0),
                      .seq_lens = indices(launcher, "second_lengths", options.second_lengths, args.batch)};
}

}  // namespace attune::binding
