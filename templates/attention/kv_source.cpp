#include "templates/attention/kv_source.h"

#include "templates/attention/arguments.h"
#include "templates/attention/bounds.h"
#include "templates/attention/spec.h"
#include "templates/attention/token_list.h"

namespace attune::inline kernel_parts {
namespace {

RowTensor kv_tensor(const WorkItem& work, int stream) {
  Builder& b = work.split.builder();
  const Problem& problem = work.problem;
  const Tensor tensor(b, stream != kStreamV || problem.v_in_k ? &KernelArgs::k : &KernelArgs::v);
  const int element = element_bytes(problem.kv_dtype());
  const int tokens_per_stride =
      stream == kStreamV && problem.layout == KvLayout::kVectorized ? kChunkBytes / element : 1;
  const Value stride_bytes = tensor.token_stride_bytes.to(ir::kI32);  // See kMaxKvTokenStrideBytes.
  const Value head = step(tensor.address, work.head_kv, tensor.head_stride_bytes);
  return {stride_bytes, [=, &b, &work](Value key, Value page_id) {
            const Value page =
                step(head, problem.paged() ? page_id : work.sequence.index, tensor.outer_stride_bytes);
            Value token = work.sequence.first_key_token + key;
            if (problem.paged()) token = token % page_size(b, problem);
            return step(step(page, token % tokens_per_stride, element), token / tokens_per_stride,
                        stride_bytes.to(ir::kI64));
          }};
}

// A slot goes through the pipeline as a page id would, and ListedRows holds it to its pool.
RowSource listed_source(const WorkItem& work) {
  Builder& b = work.split.builder();
  const Problem& problem = work.problem;
  const ListedRows rows(problem, work.sequence, work.head_kv, work.sequence.first_kept_key);
  RowSource source{.end = work.blocks.keys.end,
                   .tensor =
                       [&, rows](int stream) {
                         const bool is_v = stream == kStreamV && !problem.v_in_k;
                         return RowTensor{b.i32(0), std::bind_front(&ListedRows::row, rows, is_v)};
                       },
                   .page_entry = [&](Value key) { return list_entry(problem, work.sequence, key); },
                   .last_page = b.i32(-1)};
  if (!problem.has_records()) return source;
  source.record_scales = std::bind_front(&ListedRows::scales, rows);
  const DataType own = fp8_dialect(b.arch());
  if (problem.kv_dtype() != own || problem.second_kv_dtype() != own)
    source.is_ocp = std::bind_front(&ListedRows::is_ocp, rows);
  return source;
}

RowSource kv_source(const WorkItem& work) {
  Builder& b = work.split.builder();
  const Problem& problem = work.problem;
  const Sequence& sequence = work.sequence;
  RowSource source{work.blocks.keys.end, [&](int stream) { return kv_tensor(work, stream); }};
  if (problem.paged()) {
    source.page_entry = [&](Value key) {
      const Value token = sequence.first_key_token + key;
      return step(sequence.page_table, token / page_size(b, problem), sizeof(int32_t));
    };
    source.last_page = argument(b, &KernelArgs::last_page);
  }
  if (has_left_bound(problem)) source.past_gap = [&](Value key) { return work.blocks.stand_in(key); };
  if (problem.key_mask) {
    source.is_kept = [&](Value key) {
      return b.load(ir::kI8, step(key_mask_of(sequence.index), sequence.first_column + key, 1)).to(ir::kI32);
    };
  }
  if (problem.layout == KvLayout::kVectorized) {
    source.column_offset_bytes = [&](int stream, Value channel) {
      const int element = element_bytes(problem.kv_dtype()), group = kChunkBytes / element;
      if (stream == kStreamV) return channel * argument(b, &KernelArgs::v_channel_stride_bytes);
      return channel / group * argument(b, &KernelArgs::k_group_stride_bytes) + channel % group * element;
    };
  }
  return source;
}

}  // namespace

Sweep sweep_of(const WorkItem& work) {
  const auto query = [&](Value index) {
    const Row row = work.row(index);
    return work.sequence.row(&KernelArgs::q, row.position, row.head);
  };
  return {{work.blocks.begin, work.blocks.end, [&](Value block) { return work.blocks.first_key(block); }},
          work.problem.lists_tokens() ? listed_source(work) : kv_source(work),
          {query},
          work.rows};
}

}  // namespace attune::inline kernel_parts
