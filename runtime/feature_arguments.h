// The part of a call from `captures` on, validated and turned into FeatureArgs.
#pragma once

#include <array>
#include <cstring>
#include <span>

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
  static constexpr std::array<std::byte, sizeof(Call) - offsetof(Call, captures)> kZeros{};
  const auto own = std::as_bytes(std::span(&call, 1)).last(kZeros.size());
  if (std::memcmp(own.data(), kZeros.data(), kZeros.size()) != 0) feature_args(plan, call);
  use(args);
}

}  // namespace attune
