#include "core/kernel.h"

namespace attune {

std::vector<Role> roles_of(const Problem& problem, bool spills_scores) {
  if (!problem.backward()) return {kForwardRoles.begin(), kForwardRoles.end()};
  std::vector roles = {Role::kCheck, Role::kDelta, Role::kClear, Role::kKeyGradients, Role::kQueryGradients};
  if (problem.sinks) roles.push_back(Role::kSinkGradients);
  if (spills_scores) roles.insert(roles.end(), {Role::kSpillingKeyGradients, Role::kSpilledQueryGradients});
  return roles;
}

std::string code_digest(const Kernel& kernel) {
  if (kernel.problem.backward()) {
    std::string all;
    for (const auto& [role, entry] : kernel.entries) all += role == Role::kCheck ? "" : entry.code.digest();
    return digest(all);
  }
  const Code &attention = kernel.attention().code, &combine = kernel.entries.at(Role::kCombine).code;
  if (attention == combine) return attention.digest();
  return digest(attention.digest() + combine.digest() +
                (kernel.takes_lists() ? kernel.entries.at(Role::kList).code.digest() : ""));
}

}  // namespace attune
