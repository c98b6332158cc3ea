// The one argument of the list, attention and combine kernels, passed by value.
//
// Packs hold compiled kernels, which read these fields by offset. So a field never moves or changes its
// meaning: new ones go at the end.
#pragma once

#include <bit>
#include <cstdint>

namespace attune {

// A lane moves this many of a row's channels at a time, so a tensor's address and strides are multiples of
// their size: 16 bytes, or 8 for fp8.
inline constexpr int kChunkChannels = 8;
inline constexpr int kTensorAlignmentBytes = 16;
// A wave reaches the K and V rows of up to 32 neighbouring tokens through 32-bit offsets.
inline constexpr int64_t kMaxKvTokenStrideBytes = int64_t{1} << 25;
// The most for k_group_stride_bytes and v_channel_stride_bytes.
inline constexpr int64_t kMaxVectorizedStrideBytes = (int64_t{1} << 21) - 1;

// Channels are contiguous, except in vectorized pages. No stride is negative.
struct TensorArg {
  uint64_t address = 0;
  int64_t token_stride_bytes = 0;
  int64_t head_stride_bytes = 0;
  int64_t outer_stride_bytes = 0;  // Between pages, or between the sequences of a dense tensor. 0 if packed.
};

// A float for each sequence and head. A stride of 0 shares one among them.
struct HeadValuesArg {
  uint64_t address = 0;
  int64_t batch_stride_bytes = 0;
  int64_t head_stride_bytes = 0;
};

// Divides a number below 2^31 by a product and a shift, since a GPU takes some 30 instructions to divide.
struct DivisorArg {
  uint32_t multiplier = 0;
  int32_t shift = 0;

  static constexpr DivisorArg of(uint32_t divisor) {
    const int shift = 31 + std::bit_width(divisor - 1);
    return {static_cast<uint32_t>(((uint64_t{1} << shift) + divisor - 1) / divisor), shift};
  }
};

// See core/work_list.h. The rooms count records, and the partial results of one KV head.
struct ListArg {
  uint64_t address = 0;  // 0 if the work is laid over the grid instead.
  int32_t piece_room = 0;
  int32_t spare_pieces = 0;  // That splitting may add to the tiles.
  int32_t fold_room = 0;
  int32_t partial_room = 0;
  int32_t piece_keys = 0;
  int32_t granule_log2 = 0;
  float share_of_chip = 0;  // That one piece takes, with all its KV heads.
  int32_t unused = 0;
};

// Addresses are on the device, and 0 where an array is absent.
struct KernelArgs {
  TensorArg q, k, v, o;  // `v` is not read where the Problem has v_in_k.
  uint64_t lse = 0;      // float [batch, heads_q, tokens], natural log. Optional.
  int64_t lse_head_stride_bytes = 0;
  int64_t lse_batch_stride_bytes = 0;

  // Sequence b begins at token cu_seqlens[b], or without that array at 0. Its length is seq_lens[b]; without
  // that array, the difference of cu_seqlens; and without both, `seqlen_q` or `seqlen_kv`. All are int32.
  uint64_t cu_seqlens_q = 0;
  uint64_t seq_lens_q = 0;
  uint64_t cu_seqlens_k = 0;  // Packed KV only.
  uint64_t seq_lens = 0;
  // int32 [batch]: left padding. That many of the keys above are skipped, and the next becomes key 0. Paged
  // kernels read it only if they are for kAnyPageSize.
  uint64_t kv_starts = 0;
  int32_t seqlen_q = 0;
  int32_t seqlen_kv = 0;

  // Sequence b's page ids begin at row b of the table, or with `kv_indptr` at entry kv_indptr[b]. In that
  // case, unless there is `seq_lens`, its length is all its pages, of which the last holds
  // kv_last_page_len[b], or without that array is full.
  uint64_t block_table = 0;
  int64_t block_table_stride_bytes = 0;
  uint64_t kv_indptr = 0;
  uint64_t kv_last_page_len = 0;
  float scale = 0;
  int32_t page_size = 0;  // Read only by kernels for kAnyPageSize.

  // Set by LaunchGeometry::bind.
  uint64_t partial_outputs = 0;  // float [partial results, head_dim_v], not normalized.
  uint64_t partial_stats = 0;    // float [partial results, 2]: the reference score, and the sum.
  int32_t batch = 0;
  int32_t heads_kv = 0;
  int32_t group_size = 0;
  int32_t max_seqlen_q = 0;
  int32_t max_tokens_q = 0;
  int32_t row_tiles = 0;
  int32_t splits = 0;
  int32_t combine_slices_log2 = 0;
  DivisorArg by_heads_kv, by_group_size, by_splits;
  int32_t max_seqlen_kv = 0;
  // Invariant numerics only.
  int32_t partials_per_row = 0;
  int32_t splits_own_groups = 0;  // Whether a partial result is a group of segments, and not one segment.

  // From here on, each is read only if the Problem has its feature.
  float softcap = 0;  // Positive.

  // Vectorized pages, with x elements in 16 bytes. K's channel d is d / x strides and d % x elements into its
  // token. V's token t is t / x token strides and t % x elements into its channel. Both are below 2 MiB.
  int32_t k_group_stride_bytes = 0;
  int32_t v_channel_stride_bytes = 0;

  uint64_t key_mask = 0;  // uint8 [batch, keys]; 0 hides a key.
  int64_t key_mask_stride_bytes = 0;
  // Query i of sequence b sees key j if bit i * its keys + j is set, counting from the lowest bit of byte
  // tree_mask_offsets[b] (int32).
  uint64_t tree_mask = 0;
  uint64_t tree_mask_offsets = 0;

  // Its tokens are numbered like Q's, and its channels are keys. It needs only its elements' alignment.
  TensorArg bias;
  HeadValuesArg alibi_slopes;  // By query head.
  uint64_t sinks = 0;          // float [heads_q]

  // Where K and V are fp8, a real value is the stored one times these. Each is optional, and by KV head.
  HeadValuesArg q_descale, k_descale, v_descale;
  int64_t q_descale_group_stride_bytes = 0;  // Between the query heads of one KV head.

  // The room that the call gives, to which kernels hold every index. That of the queries is max_tokens_q.
  int32_t kv_room = 0;  // Tokens of unpaged KV; or page ids, in a row of the table or in the whole list.
  int32_t last_page = 0;
  int32_t most_keys = 0;  // Of a sequence, that the key mask and the bias have room for.
  int32_t tree_mask_room_bytes = 0;

  int32_t most_queries = 0;        // Of a sequence, whose rows are numbered in 30 bits.
  int32_t partial_token_rows = 0;  // The rows of partial results from one token to the next.
  int32_t combine_workgroups = 0;  // 0 if no combine follows attention.
  int32_t unused = 0;
  ListArg list;

  // See core/dropout.h.
  float dropout = 0;  // The share of the weights that is dropped.
  int32_t dropout_first_head = 0;
  uint64_t dropout_seed = 0;          // uint64 [2]
  uint64_t dropout_sequence_ids = 0;  // int32 [batch]. Without it, a sequence's id is its place in the batch.
};

static_assert(sizeof(KernelArgs) == 608);

}  // namespace attune
