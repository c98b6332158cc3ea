// What an append takes, and the cache that it leaves.
#pragma once

#include <cmath>

#include "tuner/verify/through_api.h"

namespace attune {

inline std::string cache_bytes(const Gpu& gpu, const Problem& problem, const DeviceBatch& batch) {
  const Layout& layout = batch.layout();
  std::string k =
      bytes_at(gpu, pointer_to(address_of(batch.call().kv.k.data) - address_of(layout.call.kv.k.data)),
               layout.k_bytes);
  if (layout.v_shares_k_buffer || problem.v_in_k) return k;
  return k + bytes_at(gpu, pointer_to(address_of(batch.call().kv.v.data) - address_of(layout.call.kv.v.data)),
                      layout.v_bytes);
}

// New K and V, laid out like a batch's queries.
class NewTokens {
 public:
  // Draws them, and makes them the last keys of `inputs`, as a cache should come to hold them.
  NewTokens(const Gpu& gpu, const DeviceBatch& batch, Inputs& inputs, const std::function<float()>& draw) {
    const Problem& problem = inputs.problem();
    const attune_launch_args launch = batch.call();
    const std::vector<int32_t>& offsets = batch.layout().cu_seqlens_q;
    const int64_t heads = inputs.shape().heads_kv, tokens = launch.queries.tokens;
    const auto fill = [&](bool is_k, Buffer& buffer) {
      const int64_t channels = is_k ? problem.head_dim : problem.head_dim_v;
      std::vector<float> values(tokens * (offsets.empty() ? launch.batch : 1) * heads * channels, NAN);
      for (const auto& [sequence, position, head] : inputs.rows()) {
        if (head >= heads) continue;
        const int key = inputs.lengths()[sequence].kv - inputs.lengths()[sequence].q + position;
        const float descale =
            is_fp8(problem.kv_dtype()) ? (is_k ? inputs.k_descale : inputs.v_descale)(sequence, head) : 1;
        int64_t at = (((offsets.empty() ? sequence * tokens : offsets[sequence]) + position) * heads + head) *
                     channels;
        for (float& stored : is_k ? inputs.k(sequence, key, head) : inputs.v(sequence, key, head)) {
          values[at] = round_to(problem.output_dtype(), draw());
          stored = values[at++] / descale;
        }
      }
      buffer = Buffer::holding(gpu, encoded(problem.output_dtype(), values));
      return attune_tensor{buffer.pointer(), offsets.empty() ? tokens * heads * channels * 2 : 0,
                           heads * channels * 2, channels * 2};
    };
    args = {.struct_size = sizeof(args),
            .batch = launch.batch,
            .new_k = fill(true, k_),
            .new_v = problem.v_in_k ? attune_tensor{} : fill(false, v_),
            .new_tokens = launch.queries,
            .kv = launch.kv};
  }

  attune_append_args args;

 private:
  Buffer k_, v_;
};

// A DeviceBatch leaves out the keys that no query sees, and these Problems can hide a query's own.
inline bool hides_last_keys(const Problem& problem) {
  return problem.key_mask || problem.corner == Corner::kTopLeft || problem.lists_pages();
}

// attune_append is refused for token lists.
inline bool can_check_append(const Problem& problem) {
  return !hides_last_keys(problem) && !problem.lists_tokens();
}

}  // namespace attune
