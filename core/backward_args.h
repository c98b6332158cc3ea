// The one argument of the backward pass's kernels. As in KernelArgs, a field never moves or changes its
// meaning.
//
//   delta    each row's RowStats
//   clear    zeros for what no other kernel writes: the rows outside every sequence, and all of dBias
//   dsinks   one workgroup for each head
//   dkdv     a workgroup has a tile of keys of one chain, and sweeps the bands that see them
//   dq       a workgroup has a tile of rows, as in prefill, and computes their scores again
//
// The spilling dkdv also stores dS, rounded, and the spilled dq is then just the product of that and K.
//
// A chain is a sequence's KV head with the query heads whose gradients one sum takes: all of its group, or
// one of `splits` equal parts. Chains are numbered (sequence * heads_kv + KV head) * splits + part. A chain's
// bands (see core/contract.h) are numbered (query / band_queries) * its heads + head.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/utility_args.h"

namespace attune {

// Which chains and tiles a launch has, along grid x. It takes `section_chains` at a time through all their
// tiles, the chain fastest, so that tiles that run together share their streams. A packed batch counts as one
// sequence, in which sequence b's tiles begin at its first row / the tile's rows + b.
struct ItemsArg {
  int32_t first_chain = 0;
  int32_t chains = 0;
  int32_t section_chains = 0;
  int32_t tiles = 0;
};

struct RowStats {
  // A weight is 2^(product * scale * log2 e + shift), or if the Problem changes its scores exp(score +
  // shift). It is -inf for a row whose LSE is infinite.
  float shift;
  float delta;  // The sum of dO * O, less dLSE.
};

// Of KernelArgs, `o` and `lse` are read, and `partial_outputs` holds a float32 tile of dK and dV for each of
// a launch's chains and key tiles. Those join the splits, and carry the sums from one pass to the next.
struct BackwardArgs : ExtendedArgs {
  TensorArg d_o, d_q, d_k, d_v;
  TensorArg d_bias;              // float, laid out like the bias. Optional.
  HeadValuesArg d_lse, delta;    // Laid out like LSE, and optional.
  HeadValuesArg row_stats;       // The same, in the workspace, with a RowStats for each token.
  uint64_t d_sinks = 0;          // float [heads_q]
  int32_t tokens_q = 0;          // The size of the queries' token axis. That of the keys' is kv_room.
  int32_t clear_workgroups = 0;  // For each sequence.
  int32_t chain_heads = 0;
  DivisorArg by_chain_heads, by_tokens_q;

  ItemsArg items;
  // A pass takes only these bands, which are whole spilled tiles. Passes go from the last bands to the first.
  int32_t first_band = 0, end_band = 0;
  int32_t is_first_pass = 0;
  // If not 0, dkdv sweeps nothing, and adds up this many splits. Its chains are then whole KV heads.
  int32_t folded_splits = 0;
  // dS, transposed: [the launch's chains, the pass's spilled tiles, spill_keys, spilled_tile_rows]. The last
  // two axes are in the order of templates/backward/spill.h.
  uint64_t spill = 0;
  int32_t spill_keys = 0;
  int32_t spill_tiles = 0;
};

// A workgroup of delta has this many neighbouring tokens of one head. Grid x counts, fastest first: the head,
// those runs of tokens, and the sequence.
inline constexpr int kDeltaTokens = 128;

// The rows of neighbouring bands that a workgroup of the spilled dq takes.
constexpr int spilled_tile_rows(const Problem& problem) { return problem.head_dim <= 128 ? 256 : 128; }

// For each key of a partial result. It has room for any Schedule's padding.
constexpr int partial_gradient_bytes(const Problem& problem) {
  const auto padded = [](unsigned channels) { return std::bit_ceil(std::max(channels, 64U)); };
  return static_cast<int>((padded(problem.head_dim) + padded(problem.head_dim_v)) * sizeof(float));
}

}  // namespace attune
