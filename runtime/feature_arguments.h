// The part of a call from `captures` on, validated and turned into FeatureArgs.
#pragma once

#include "core/feature_args.h"
#include "runtime/call.h"

namespace attune {

// For a Problem that takes them. Throws InputError at a field that a kernel would misread or would not read.
FeatureArgs feature_args(const Description& plan, const Call& call);

// Calls `use` with the argument of the Problem's kernels, of which `args` is the first part.
template <class Args, class Use>
void with_feature_args(const Description& plan, const Call& call, Args& args, const Use& use) {
  if (takes_feature_args(plan.problem)) {
    WithFeatures<Args> whole{args, feature_args(plan, call)};
    use(whole.args);
    return;
  }
  // The usual case, in which a launch should not pay for a check of each field.
  static constexpr Call kZero{};
  constexpr size_t kFirst = offsetof(Call, captures);
  if (std::memcmp(&call.captures, &kZero.captures, sizeof(Call) - kFirst) != 0) feature_args(plan, call);
  use(args);
}

}  // namespace attune
