// The arguments of score and mask functions, block maps and sparse attention. They lie at a fixed offset
// behind KernelArgs or BackwardArgs, and only a kernel that reads them declares them. As there, a field never
// moves or changes its meaning.
#pragma once

#include <array>
#include <cstddef>

#include "core/kernel_args.h"
#include "core/problem.h"

namespace attune {

// A block map's bytes. Any other value counts as kPartial.
enum class BlockState : uint8_t { kHidden, kPartial, kFull };

// Kernels hold each index to its axis. The last two axes span less than 4 GiB.
struct ArrayArg {
  uint64_t address = 0;
  std::array<int64_t, expr::kMaxRank> stride_bytes{};
  std::array<int32_t, expr::kMaxRank> sizes{};
};

// A pool of tokens that lists name by slot: page * page_size + row.
struct PoolArg {
  TensorArg k;
  int32_t slots = 0;
  int32_t page_size = 0;
  DivisorArg by_page_size;
};

struct FeatureArgs {
  std::array<ArrayArg, expr::kMaxTensors> tensors;
  std::array<float, expr::kMaxScalars> floats{};
  std::array<int32_t, expr::kMaxScalars> ints{};
  ArrayArg block_map;   // uint8 [batch, heads_q, blocks of queries, blocks of keys]
  ArrayArg page_lists;  // int32 [batch, heads_kv, entries]

  // Token lists. The first is KernelArgs's table of page ids, with the lengths there.
  PoolArg pool, second_pool;
  uint64_t second_list = 0;  // int32 [batch, second_list_size]
  int64_t second_list_stride_bytes = 0;
  uint64_t second_lengths = 0;  // int32 [batch]. Without it, the lists are whole rows.
  int32_t second_list_size = 0;
  int32_t unused = 0;

  HeadValuesArg largest_scores;  // Laid out like LSE.
};

inline constexpr size_t kFeatureArgsOffset = 1024;

template <class Args>
struct WithFeatures {
  Args args;
  alignas(kFeatureArgsOffset) FeatureArgs features;

  static_assert(sizeof(Args) <= kFeatureArgsOffset);
};

inline bool takes_feature_args(const Problem& problem) {
  return problem.score_mod || problem.mask_mod || problem.has_block_map() ||
         problem.sparsity != Sparsity::kNone || problem.largest_scores;
}

// The size of the argument of a kernel that may read them.
template <class Args>
size_t argument_bytes(const Problem& problem) {
  return takes_feature_args(problem) ? kFeatureArgsOffset + sizeof(FeatureArgs) : sizeof(Args);
}

}  // namespace attune
