// The one argument of every kernel, passed by value.
//
// Packs hold compiled kernels, which read these fields by offset. So a field never moves or changes its
// meaning: new ones go at the end.
#pragma once

#include <cstdint>

namespace attune {

// Rows are loaded 16 bytes at a time, so addresses and strides are multiples of this.
inline constexpr int kTensorAlignmentBytes = 16;
// A wave reaches the K and V rows of up to 32 neighbouring tokens through 32-bit offsets.
inline constexpr int64_t kMaxKvTokenStrideBytes = int64_t{1} << 25;

// Channels are contiguous. No stride is negative.
struct TensorArg {
  uint64_t address = 0;
  int64_t token_stride_bytes = 0;
  int64_t head_stride_bytes = 0;
  int64_t page_stride_bytes = 0;  // Paged K and V only.
};

struct KernelArgs {
  // The caller's data. Addresses are on the device.
  TensorArg q, k, v, o;
  uint64_t lse = 0;  // float [heads_q, tokens], natural log; 0 if it is not wanted.
  int64_t lse_head_stride_bytes = 0;
  uint64_t cu_seqlens_q = 0;  // int32 [batch + 1]
  uint64_t cu_seqlens_k = 0;  // int32 [batch + 1]; packed KV only.
  uint64_t seq_lens = 0;      // int32 [batch]; paged KV only.
  uint64_t block_table = 0;   // int32 [batch, pages]; paged KV only.
  int64_t block_table_stride_bytes = 0;
  float scale = 0;
  int32_t page_size = 0;  // Read only by kernels for kAnyPageSize.

  // Set by LaunchGeometry::bind.
  uint64_t partial_outputs = 0;  // float [partial results, head_dim_v], not normalized.
  uint64_t partial_stats = 0;    // float [partial results, 2]: the log2 reference, and the sum.
  int32_t batch = 0;
  int32_t heads_kv = 0;
  int32_t group_size = 0;
  int32_t max_seqlen_q = 0;
  int32_t max_tokens_q = 0;
  int32_t row_tiles = 0;
  int32_t splits = 0;
  int32_t combine_slices_log2 = 0;
};

static_assert(sizeof(KernelArgs) == 240);

}  // namespace attune
