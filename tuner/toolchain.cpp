#include "tuner/toolchain.h"

#include "core/scratch_limit.h"
#include "runtime/shared_library.h"

namespace attune {

const Toolchain& installed_toolchain() {
  static const SharedLibrary kPlugin("the compiler", {installed_file("libattune_toolchain.so")});
  auto* get = kPlugin.find<const Toolchain*()>("attune_toolchain");
  if (get == nullptr) throw InputError("libattune_toolchain.so is not attune's compiler");
  return *get();
}

const Toolchain* toolchain_if_installed() {
  try {
    return &installed_toolchain();
  } catch (const InputError&) {
    return nullptr;
  }
}

Built build_one(const Toolchain& toolchain, const Recipe& recipe) {
  Built built;
  toolchain.build({&recipe, 1}, 1, [&](size_t, Built outcome) {
    built = std::move(outcome);
    return true;
  });
  return built;
}

Kernel default_kernel(const Toolchain& toolchain, Arch arch, const Problem& problem,
                      const std::string& template_name) {
  std::string failure = "it has no legal schedule";
  std::optional<Kernel> first;
  for (const std::string& schedule : toolchain.schedules(arch, problem, template_name)) {
    const Built built = build_one(toolchain, {arch, problem, schedule});
    if (built.kernel && !exceeds_scratch_limit(*built.kernel)) return *built.kernel;
    if (!first) first = built.kernel;
    failure = built.failure;
  }
  if (first) return *first;
  throw Error("cannot build " + template_name + " for " + to_string(problem) + ": " + failure);
}

}  // namespace attune
