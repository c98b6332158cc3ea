#include "templates/templates.h"

#include "core/contract.h"
#include "core/work_list.h"
#include "templates/backward/backward.h"
#include "templates/forward/kernel.h"
#include "templates/utility.h"

namespace attune {
namespace {

// Only its name, its threads and its shared memory are used.
ir::Entry launch_of(const Variant& variant, Role role) {
  switch (role) {
    case Role::kAttention: return attention_entry(variant);
    case Role::kCombine: return {kCombineEntry, kCombineThreads};
    case Role::kAppend: return {kAppendEntry, kUtilityThreads};
    case Role::kMerge: return {kMergeEntry, kUtilityThreads};
    case Role::kCheck: return {kCheckEntry, wave_size(variant.arch)};
    case Role::kList:
      return {.name = kListEntry, .threads = kListThreads, .shared_bytes = list_shared_bytes()};
    default: return backward_entry(variant, role);
  }
}

}  // namespace

void build_entry(ir::Builder& b, const Variant& variant, Role role) {
  switch (role) {
    case Role::kAttention:
      return (variant.schedule.kind == Template::kPrefill ? prefill : decode)(b, variant);
    case Role::kCombine: return combine(b, variant);
    case Role::kAppend: return append(b, variant.problem);
    case Role::kMerge: return merge(b, variant.problem);
    case Role::kList: return build_list(b, variant);
    case Role::kCheck: return check_indices(b, variant.problem);
    case Role::kDelta: return row_deltas(b, variant);
    case Role::kClear: return clear_gradients(b, variant);
    case Role::kSinkGradients: return sink_gradients(b, variant);
    case Role::kKeyGradients: return key_gradients(b, variant, /*spills=*/false);
    case Role::kQueryGradients: return query_gradients(b, variant);
    case Role::kSpillingKeyGradients: return key_gradients(b, variant, /*spills=*/true);
    case Role::kSpilledQueryGradients: return spilled_query_gradients(b, variant);
  }
}

Kernel describe_kernel(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const ir::Entry main =
      problem.backward() ? backward_entry(variant, Role::kKeyGradients) : attention_entry(variant);
  Kernel kernel{.arch = arch,
                .problem = problem,
                .schedule = to_string(schedule),
                .rows_per_workgroup = schedule.rows_per_workgroup(),
                .keys_per_block = schedule.keys_per_block,
                .resident_workgroups = schedule.persistent ? main.workgroups_per_unit : 0,
                .balances_splits = schedule.balances_splits(),
                .contract = contract_name(arch, problem),
                .workgroups_per_unit = main.workgroups_per_unit,
                .keys_per_workgroup = problem.backward() ? schedule.keys_per_workgroup() : 0,
                .heads_together = schedule.heads_together};
  for (Role role : roles_of(problem, schedule.spills_scores)) {
    const ir::Entry entry = launch_of(variant, role);
    kernel.entries[role] = {entry.name, entry.threads, traits(arch).dynamic_shared ? entry.shared_bytes : 0};
  }
  return kernel;
}

}  // namespace attune
