#include "templates/backward/backward.h"

#include "core/backward_args.h"
#include "core/feature_args.h"
#include "templates/backward/spec.h"

namespace attune {

ir::Entry backward_entry(const Variant& variant, Role role) {
  const int small_workgroups = by_family(variant.arch, /*cdna=*/6, /*hopper=*/4);
  const auto entry = [&](const Occupancy& needs) {
    return ir::Entry{.name = "attune_" + to_string(role),
                     .threads = needs.threads,
                     .argument_bytes = static_cast<int>(argument_bytes<BackwardArgs>(variant.problem)),
                     .shared_bytes = needs.shared_bytes,
                     .workgroups_per_unit = needs.workgroups_per_unit};
  };
  switch (role) {
    case Role::kKeyGradients:
    case Role::kSpillingKeyGradients: return entry(key_gradients_spec(variant).needs);
    case Role::kQueryGradients: return entry(query_gradients_spec(variant).needs);
    case Role::kSpilledQueryGradients: return entry(spilled_spec(variant).needs);
    default:
      // dsinks joins its threads' sums through shared memory.
      return entry({.threads = kUtilityThreads,
                    .shared_bytes = role == Role::kSinkGradients ? kUtilityThreads * int{sizeof(float)} : 0,
                    .workgroups_per_unit = small_workgroups});
  }
}

}  // namespace attune
