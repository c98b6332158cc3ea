// A batch whose index arrays get one bad entry at a time.
#pragma once

#include <functional>
#include <string>

#include "tuner/verify/reference.h"
#include "tuner/verify/through_api.h"

namespace attune {

struct IndexArray {
  std::string name;  // Of its first entry, as the check reports it.
  std::vector<int32_t> entries;
  const int32_t*& (*field)(attune_sequences& queries, attune_kv& kv);
};

// Two sequences. The first fills its row of a dense tensor or of a block table, so the second's comes next.
class Spoiler {
 public:
  Spoiler(const Kernel& kernel, Indexing indexing)
      : inputs(kernel.problem, 2, 1, {{2, 300}, {1, 20}}),
        placement{.q_indexing = indexing,
                  .kv_indexing = indexing,
                  .kv_starts = takes_kv_starts(kernel.problem) ? std::vector{3, 0} : std::vector<int32_t>{}},
        layout(inputs, placement) {
    inputs.randomize(1);
  }

  // Those of the lengths and offsets that the batch has.
  std::vector<IndexArray> arrays() const {
    std::vector<IndexArray> all = {
        {"cu_seqlens[0] of the queries", layout.cu_seqlens_q,
         [](auto& queries, auto&) -> auto& { return queries.cu_seqlens; }},
        {"seq_lens[0] of the queries", layout.seq_lens_q,
         [](auto& queries, auto&) -> auto& { return queries.seq_lens; }},
        {"cu_seqlens[0] of the keys", layout.cu_seqlens_k,
         [](auto&, auto& kv) -> auto& { return kv.sequences.cu_seqlens; }},
        {"seq_lens[0] of the keys", layout.seq_lens,
         [](auto&, auto& kv) -> auto& { return kv.sequences.seq_lens; }},
        {"kv_starts[0]", layout.kv_starts, [](auto&, auto& kv) -> auto& { return kv.kv_starts; }},
        {"kv_indptr[0]", layout.kv_indptr, [](auto&, auto& kv) -> auto& { return kv.kv_indptr; }},
        {"kv_last_page_len[0]", layout.kv_last_page_len,
         [](auto&, auto& kv) -> auto& { return kv.kv_last_page_len; }}};
    std::erase_if(all, [](const IndexArray& array) { return array.entries.empty(); });
    return all;
  }

  IndexArray page_ids() const {
    return {"the page id at ", layout.block_table, [](auto&, auto& kv) -> auto& { return kv.page_ids; }};
  }

  // The entry of page_ids() that leads to a key of the first sequence, or to the last in its first pool.
  int entry_of(int key) const {
    if (layout.problem.lists_tokens()) return std::min(key, inputs.first_pool_keys(0) - 1);
    return (layout.kv_indptr.empty() ? 0 : layout.kv_indptr[0]) +
           (key + (layout.kv_starts.empty() ? 0 : layout.kv_starts[0])) / layout.problem.page_size;
  }

  // Gives the call a changed copy of the array, which the result holds.
  static Buffer spoil(const Gpu& gpu, IndexArray array, size_t index, int32_t value,
                      attune_sequences& queries, attune_kv& kv) {
    array.entries.at(index) = value;
    Buffer copy = Buffer::holding(gpu, array.entries);
    array.field(queries, kv) = pointer_to<int32_t>(copy.address());
    return copy;
  }

  Accuracy accuracy_of(const DeviceBatch& batch, int sequence) const {
    std::vector<Row> rows = inputs.rows();
    std::erase_if(rows, [&](const Row& row) { return row.sequence != sequence; });
    return compare(inputs, batch.read(rows));
  }

  Inputs inputs;
  Placement placement;
  Layout layout;
};

}  // namespace attune
