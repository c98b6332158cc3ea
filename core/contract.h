// The invariant contract: what fixes the bits of a result. docs/numerics.md gives the reasons.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "core/arch.h"
#include "core/problem.h"

namespace attune {

// Changed bits mean a new version.
inline constexpr int kContractVersion = 1;

// The keys of one softmax step, within which a row's reference does not move.
inline int step_keys(Arch arch, const Problem& problem) {
  constexpr std::array kMostChannelsFor64Keys = {/*gfx942*/ 128, /*gfx950*/ 192, /*sm_90a*/ 256};
  const int channels = std::max(problem.head_dim, problem.head_dim_v);
  return channels <= 64 ? 128 : channels <= row_for(arch, kMostChannelsFor64Keys) ? 64 : 32;
}

// A step's weights are summed for each run of this many keys, and those sums then in pairs. So waves can
// divide a step.
inline constexpr int kKeysPerSum = 32;

// Keys fall into segments, each of which starts from an empty state. A group's segments are folded in order,
// and then the groups in order. The first group's segments are short, so that a short context can be split
// finely. `Int` is int or ir::Value, and counts from the sequence's first valid key.
inline constexpr int kGroupKeys = 8192;
inline constexpr int kShortSegmentKeys = 512;
inline constexpr int kSegmentKeys = 2 * kShortSegmentKeys;

template <class Int>
Int segment_of(const Int& key) {
  using std::min;
  return min(key / kShortSegmentKeys, (key + kGroupKeys) / kSegmentKeys);
}

template <class Int>
Int first_key_of_segment(const Int& segment) {
  using std::max;
  return max(segment * kShortSegmentKeys, segment * kSegmentKeys - kGroupKeys);
}

// The backward pass's contract has a version of its own.
inline constexpr int kGradientContractVersion = 1;

// A band is this many neighbouring queries of one head. dK and dV are each one sum over a KV head's bands:
// from the last queries to the first, for each of those from the last head to the first, and within a band
// upward. So the key tiles of a causal sequence all begin at the same rows of Q and dO, and share them in the
// cache.
inline int band_queries(const Problem& problem) {
  return std::max(problem.head_dim, problem.head_dim_v) <= 64 ? 128 : 64;
}

// "v1-gfx942-bf16-128-128", or for gradients "g1-...". Kernels with one name give the same bits. It is empty
// for fast numerics.
inline std::string contract_name(Arch arch, const Problem& problem) {
  if (!problem.invariant()) return {};
  const std::string version = problem.backward() ? "g" + std::to_string(kGradientContractVersion)
                                                 : "v" + std::to_string(kContractVersion);
  return version + "-" + to_string(arch) + "-" + to_string(problem.dtype) + "-" +
         std::to_string(problem.head_dim) + "-" + std::to_string(problem.head_dim_v);
}

}  // namespace attune
