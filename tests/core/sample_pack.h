#pragma once

#include "core/pack.h"

namespace attune {

inline constexpr Problem kSampleProblem{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};
inline constexpr Shape kSampleShape{
    .batch = 8, .heads_q = 8, .heads_kv = 2, .seqlen_q = 1, .seqlen_kv = 8192};

// It has no real code, and serves where nothing is launched.
inline Kernel sample_kernel(const std::string& schedule, int rows, const Problem& problem = kSampleProblem) {
  Kernel kernel{.problem = problem, .schedule = schedule, .rows_per_workgroup = rows, .keys_per_block = 64};
  for (Role role : kForwardRoles) {
    const std::string owner = role == Role::kAttention ? schedule : to_string(role);
    kernel.entries[role] = {to_string(role), 256, 0, Code("\177ELF" + std::string(60, '\0') + owner)};
  }
  return kernel;
}

inline Pack sample_pack() {
  return {.kernels = {sample_kernel("small default", 16), sample_kernel("large default", 128),
                      sample_kernel("tuned", 16)},
          .defaults = {0, 1},
          .tuned = {{.kernel = 2,
                     .compute_units = 304,
                     .shape = kSampleShape,
                     .splits = 38,
                     .measured = true,
                     .carried_over = true}}};
}

}  // namespace attune
