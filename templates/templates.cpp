#include "templates/templates.h"

#include "core/contract.h"
#include "templates/forward/kernel.h"
#include "templates/utility.h"

namespace attune {

void build_variant(ir::Builder& b, const Variant& variant) {
  (variant.schedule.kind == Template::kPrefill ? prefill : decode)(b, variant);
  combine(b, variant);
  for (auto* utility : {merge, append, check_indices}) utility(b, variant.problem);
}

Kernel describe_kernel(const Variant& variant) {
  const ir::Entry entry = attention_entry(variant);
  return {.arch = variant.arch,
          .problem = variant.problem,
          .schedule = to_string(variant.schedule),
          .entry = entry.name,
          .threads = entry.threads,
          .rows_per_workgroup = variant.schedule.rows_per_workgroup(),
          .keys_per_block = variant.schedule.keys_per_block,
          .dynamic_shared_bytes = is_amd(variant.arch) ? 0 : entry.shared_bytes,
          .resident_workgroups = variant.schedule.persistent ? entry.workgroups_per_unit : 0,
          .balances_splits = variant.schedule.balances_splits(),
          .contract = contract_name(variant.arch, variant.problem)};
}

}  // namespace attune
