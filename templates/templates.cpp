#include "templates/templates.h"

#include "core/contract.h"
#include "core/work_list.h"
#include "templates/forward/kernel.h"
#include "templates/utility.h"

namespace attune {

void build_entry(ir::Builder& b, const Variant& variant, Role role) {
  switch (role) {
    case Role::kAttention:
      return (variant.schedule.kind == Template::kPrefill ? prefill : decode)(b, variant);
    case Role::kCombine: return combine(b, variant);
    case Role::kAppend: return append(b, variant.problem);
    case Role::kMerge: return merge(b, variant.problem);
    case Role::kList: return build_list(b, variant);
    case Role::kCheck: return check_indices(b, variant.problem);
    default: return;
  }
}

Kernel describe_kernel(const Variant& variant) {
  const ir::Entry entry = attention_entry(variant);
  const int dynamic_shared_bytes = traits(variant.arch).dynamic_shared ? entry.shared_bytes : 0;
  const int list_dynamic_bytes = traits(variant.arch).dynamic_shared ? list_shared_bytes() : 0;
  return {.arch = variant.arch,
          .problem = variant.problem,
          .schedule = to_string(variant.schedule),
          .rows_per_workgroup = variant.schedule.rows_per_workgroup(),
          .keys_per_block = variant.schedule.keys_per_block,
          .resident_workgroups = variant.schedule.persistent ? entry.workgroups_per_unit : 0,
          .balances_splits = variant.schedule.balances_splits(),
          .contract = contract_name(variant.arch, variant.problem),
          .entries = {{Role::kAttention, {entry.name, entry.threads, dynamic_shared_bytes}},
                      {Role::kCombine, {kCombineEntry, kCombineThreads}},
                      {Role::kAppend, {kAppendEntry, kUtilityThreads}},
                      {Role::kMerge, {kMergeEntry, kUtilityThreads}},
                      {Role::kCheck, {kCheckEntry, wave_size(variant.arch)}},
                      {Role::kList, {kListEntry, kListThreads, list_dynamic_bytes}}},
          .workgroups_per_unit = entry.workgroups_per_unit};
}

}  // namespace attune
