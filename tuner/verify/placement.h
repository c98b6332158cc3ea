// Where a batch's tensors lie in device memory.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/call.h"
#include "tuner/verify/inputs.h"

namespace attune {

// The order of the axes within a page, a dense tensor's sequence, or a packed tensor. Vectorized pages have
// an order of their own, and take only the gaps and the shared pool from this.
enum class Strides {
  kDense,             // [token, head, channel]: NHD and BSHD.
  kPadded,            // The same, with gaps after rows, tokens and pages that differ from tensor to tensor.
  kHeadMajor,         // Q and K are [head, token, channel], while V and O stay dense.
  kInterleavedPages,  // K and V share a pool: [page, 2, token, head, channel].
  kInterleavedRows,   // K and V share a pool: [page, head, token, K's channels and then V's].
  kAllHeadMajor,      // HND and BHSD.
  kTokenMajor,        // A dense tensor is [token, sequence, head, channel]: SBHD.
};

constexpr std::array<std::string_view, 7> enum_names(Strides) {
  return {"dense",          "padded",     "head-major", "interleaved-pages", "interleaved-rows",
          "all-head-major", "token-major"};
}

// How a kernel learns where a sequence lies, and how long it is.
enum class Indexing {
  kOffsets,            // cu_seqlens. For pages kv_indptr, and kv_last_page_len unless every page is full.
  kOffsetsAndLengths,  // cu_seqlens or kv_indptr, which leave gaps, and seq_lens.
  kLengths,            // A dense tensor or a block table, and seq_lens.
  kUniform,            // The same, without seq_lens if the sequences have one length.
};

constexpr std::array<std::string_view, 4> enum_names(Indexing) {
  return {"offsets", "offsets-and-lengths", "lengths", "uniform"};
}

struct Placement {
  Strides strides = Strides::kDense;
  int page_size = 16;  // Used if the Problem leaves it open, and rounded up for vectorized pages.
  // Each sequence's page ids. If there are none they are shuffled, among a few pages that nobody uses.
  std::vector<std::vector<int32_t>> pages;
  int64_t pool_pages = 0;     // At least this many. A huge pool costs the host and the simulator nothing.
  uint64_t pool_address = 0;  // Where K's pool begins, if not 0. For the simulator only.
  // Tokens by which the declared bounds, the q tensor and the table's rows exceed the real lengths. With 0,
  // every tensor ends at its last live byte.
  int slack_tokens = 0;
  uint64_t seed = 1;  // Of the shuffle.
  Indexing q_indexing = Indexing::kOffsets;
  std::optional<Indexing> kv_indexing;  // If empty, kLengths for pages and otherwise kOffsets.
  std::vector<int32_t> kv_starts;       // Slots of poison before each sequence's keys. See takes_kv_starts.
  bool classic = false;                 // Vectorized V is [page, head, channel, token], as in classic vLLM.
  int least_bound_kv = 0;               // The declared bound on the keys is at least this.
  bool understated = false;  // The declared bounds are a quarter of the lengths, where the call allows that.
  bool overruns = false;     // Some of a token list's skipped entries are past the pool, and not negative.
  // If not 0, the token lists of the sequences without data share about this many slots in each pool.
  int64_t shared_slots = 0;
  int second_page_size = 6;
};

std::string to_string(const Placement& placement);

inline bool takes_kv_starts(const Problem& problem) {
  return problem.page_size == kAnyPageSize && !problem.lists_tokens();
}

// 0 for KV that is not paged.
int page_size_of(const Problem& problem, const Placement& placement);

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline const void* offset_by(const void* pointer, uint64_t bytes) {
  return reinterpret_cast<const void*>(address_of(pointer) + bytes);
}

// A Placement worked out for one batch.
class Layout {
 public:
  Layout(const Inputs& inputs, const Placement& placement);

  // False in a page that no query can reach, which has an invalid id and no memory.
  bool holds(int sequence, int key) const;
  bool is_in_second_pool(int sequence, int key) const {
    return !first_pool_keys_.empty() && key >= first_pool_keys_[sequence];
  }

  // Offsets in bytes from the start of each tensor's buffer. `tensor` is Q, O or the bias.
  uint64_t query_offset(const attune_tensor& tensor, const Row& row) const;
  uint64_t key_offset(int sequence, int key, int head) const;
  uint64_t value_offset(int sequence, int key, int head) const;
  // Of a record's scales, where they follow its page.
  uint64_t scales_offset(int sequence, int key, int head) const;
  uint64_t lse_offset(const Row& row) const;

  // The plan that takes `call`, with the tightest bounds that the Placement allows.
  attune_plan_desc plan_desc() const;

  // The call's sizes and strides. Each tensor's `data` is its offset in its buffer, and other arrays are
  // null.
  Call call{.struct_size = sizeof(Call)};
  Problem problem;  // With the real page size.
  bool v_shares_k_buffer = false;
  uint64_t q_bytes = 0, k_bytes = 0, v_bytes = 0, o_bytes = 0, lse_bytes = 0, bias_bytes = 0;
  uint64_t second_pool_bytes = 0;
  Strides strides;

  // The pieces into which vectorized pages cut a token's channels.
  struct Runs {
    int bytes = 0;  // 0 if they are not cut.
    int64_t stride_bytes = 0;
  };
  Runs k_runs, v_runs;

  Shape bounds;
  int max_tokens_q = 0;
  bool understated = false;
  // An array is empty if the kernel is not to get it.
  std::vector<int32_t> cu_seqlens_q, seq_lens_q, cu_seqlens_k, seq_lens, kv_starts, kv_indptr,
      kv_last_page_len;
  std::vector<int32_t> block_table;  // Unused entries are invalid ids, or in token lists a slot of poison.
  std::vector<int32_t> second_lists, second_lengths;

 private:
  struct Slot {
    int64_t outer;  // The page, or the sequence.
    int64_t token;
  };

  Slot slot_of(int sequence, int key) const;
  int64_t first_table_entry(int sequence) const;

  void place_queries(const Inputs& inputs, const Placement& placement);
  void place_bias(const Inputs& inputs, const Placement& placement);
  void place_keys(const Inputs& inputs, const Placement& placement);
  void index_pages(const std::vector<int32_t>& slots, Indexing indexing, int slack_tokens);
  void place_token_lists(const Inputs& inputs, const Placement& placement, Indexing indexing);
  int64_t assign_pages(const Inputs& inputs, const Placement& placement);

  std::vector<int32_t> first_pool_keys_;  // With token lists.
};

}  // namespace attune
