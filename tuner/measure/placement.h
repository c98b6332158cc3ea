// Where a batch's tensors lie in device memory.
#pragma once

#include <cstdint>
#include <vector>

#include "core/kernel_args.h"
#include "tuner/measure/inputs.h"

namespace attune {

enum class Strides {
  kDense,             // [token, head, channel]
  kPadded,            // The same, with gaps after rows, tokens and pages that differ from tensor to tensor.
  kHeadMajor,         // Q and K are [head, token, channel], while V and O stay dense.
  kInterleavedPages,  // K and V share a pool: [page, 2, token, head, channel].
  kInterleavedRows,   // K and V share a pool: [page, head, token, K's channels and then V's].
};

struct Placement {
  Strides strides = Strides::kDense;
  int page_size = 16;  // Used if the Problem leaves it open.
  // Each sequence's page ids. If there are none they are shuffled, among a few pages that nobody uses.
  std::vector<std::vector<int32_t>> pages;
  int64_t pool_pages = 0;     // At least this many. A huge pool costs the host and the simulator nothing.
  uint64_t pool_address = 0;  // Where K's pool begins, if not 0. For the simulator only.
  // Tokens by which the declared bounds, the q tensor and the table's rows exceed the real lengths. With 0,
  // every tensor ends at its last live byte.
  int slack_tokens = 0;
  uint64_t seed = 1;  // Of the shuffle.
};

// A Placement worked out for one batch. Packed KV is treated as one page that holds every token.
struct Layout {
  Layout(const Problem& problem, int heads_q, int heads_kv, const std::vector<Lengths>& lengths,
         const Placement& placement);

  // Offsets in bytes from the start of each tensor's buffer.
  uint64_t query_offset(const TensorArg& tensor, const Row& row) const;
  uint64_t key_offset(const TensorArg& tensor, int sequence, int position, int head) const;
  uint64_t lse_offset(const Row& row) const;

  // The strides and the page size. Each tensor's `address` is its offset in its buffer.
  KernelArgs args;
  bool v_shares_k_buffer = false;
  uint64_t q_bytes = 0, k_bytes = 0, v_bytes = 0, o_bytes = 0, lse_bytes = 0;

  Shape bounds;
  int max_tokens_q = 0;
  std::vector<int32_t> cu_seqlens_q{0}, cu_seqlens_k{0}, seq_lens;
  std::vector<int32_t> block_table;  // Empty for packed KV. Unused entries are invalid ids.
};

}  // namespace attune
