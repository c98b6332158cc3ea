// The arguments of the utility kernels: merge, append and the index check. As in KernelArgs, a
// field never moves or changes its meaning.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "core/kernel_args.h"
#include "core/problem.h"

namespace attune {

inline constexpr const char* kMergeEntry = "attune_merge";
inline constexpr const char* kAppendEntry = "attune_append";
inline constexpr const char* kCheckEntry = "attune_check";
inline constexpr int kUtilityThreads = 256;  // Of merge and append.

// Grid y is the batch. Threads count, fastest first: a row's chunks of channels, the head, and the token.
struct MergeArgs {
  TensorArg o_a, o_b, o;
  HeadValuesArg lse_a, lse_b, lse;  // Each leads to a row of floats, one for each token. `lse` is optional.
  int32_t tokens = 0;
  int32_t heads = 0;
};

// A power of two, so that no row straddles two workgroups.
constexpr int merge_threads_per_row(const Problem& problem) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.head_dim_v / kChunkChannels)));
}

// These kernels find the sequences as attention does. Their own fields stay in place as KernelArgs grows.
struct ExtendedArgs : KernelArgs {
  std::array<char, 640 - sizeof(KernelArgs)> room{};
};

// The new tokens take the queries' place. Threads count, fastest first: a row's chunks of channels, the KV
// head, and the token, through the whole batch.
struct AppendArgs : ExtendedArgs {
  TensorArg new_k, new_v;  // Without `new_v`, only K is written.
  int32_t tokens = 0;
  // int64 [tokens]. If given, it alone says where each token goes. Kernels of format 1 files ignore it.
  uint64_t slots = 0;
};

constexpr int append_threads_per_row(const Problem& problem) {
  return std::max(problem.head_dim, problem.head_dim_v) / kChunkChannels;
}

// What a check can find fault with. The counts are a sequence's lengths, however they were given.
enum class Subject : int32_t {
  kNone,
  kQueryOffsets,
  kQueryLengths,
  kQueryCount,
  kKeyOffsets,
  kKeyLengths,
  kPageOffsets,
  kLastPageLengths,
  kKeyStarts,
  kKeyCount,
  kPageIds,
  kTreeMaskOffsets,
  kSecondLengths,
  kSecondSlots,
};

// A sequence's first bad entry: the subject's entry `index` is `value`, which is outside `least` to `most`.
struct BadIndex {
  Subject subject = Subject::kNone;
  int32_t index = 0;
  int32_t value = 0;
  int32_t least = 0;
  int32_t most = 0;
};

// One wave checks each sequence, which is grid x. It writes the lengths for the next kernel to use: the real
// ones, or zeros if it finds fault.
struct CheckArgs : ExtendedArgs {
  uint64_t findings = 0;  // BadIndex [batch]
  // Brought within the tensor. Its last entry, which has no use, is not written.
  uint64_t safe_cu_seqlens_q = 0;
  uint64_t safe_seq_lens_q = 0;
  uint64_t safe_seq_lens = 0;
  uint64_t safe_kv_starts = 0;
  int32_t tokens_q = 0;  // The sizes of the token axes.
  int32_t tokens_kv = 0;
  int32_t pages = 0;
  int32_t page_ids_size = 0;
  int32_t most_pages = 0;  // Whose tokens can be counted in 31 bits.
  int32_t appending = 0;   // Only the pages of the last tokens are used, and the sequence must have those.
  int32_t tree_mask_bytes = 0;
  int32_t unused = 0;

  // The second pool's lists, as in FeatureArgs. An append has none.
  uint64_t second_list = 0;
  int64_t second_list_stride_bytes = 0;
  uint64_t second_lengths = 0;
  int32_t second_list_size = 0;
  int32_t second_pool_slots = 0;
};

}  // namespace attune
