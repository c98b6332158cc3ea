#include "runtime/context.h"

#include "runtime/errors.h"
#include "runtime/recording.h"

namespace attune {
namespace {

// The name as one word of a shell command. No name holds a quote.
std::string shell_word(const Problem& problem) {
  return problem.score_mod || problem.mask_mod ? "'" + to_string(problem) + "'" : to_string(problem);
}

}  // namespace

Context::Context(Pack pack, const std::string& device_name, void* stream)
    : pack_(std::move(pack)), device_(open_device(device_name)) {
  if (device_->is_capturing(stream)) {
    throw StatusError(ATTUNE_CAPTURING,
                      "a context cannot be made during a graph capture; make it beforehand");
  }
}

Selection Context::select(const Description& plan, Batch batch) const {
  const Problem problem = plan.kernel_problem();
  const Shape shape = plan.heaviest_batch();
  const DeviceInfo& info = device_->info();
  if (const auto reason = why_unsupported(info.arch, problem)) throw StatusError(ATTUNE_UNSUPPORTED, *reason);
  if (batch == Batch::kEven) record_shape(problem, shape);
  const auto selection = attune::select(pack_, info.arch, info.compute_units, problem, plan.bounds, batch);
  if (selection) return *selection;
  throw StatusError(ATTUNE_NO_KERNEL,
                    "the pack has no " + to_string(info.arch) + " kernel for this problem; add one with: " +
                        "attune tune --problem " + shell_word(problem) + " --shape " + to_string(shape) +
                        " --device " + info.name + " --db FILE, and pack again");
}

const LoadedKernel& Context::load(const Kernel& kernel, void* stream) {
  const std::lock_guard lock(mutex_);
  if (!loaded_.contains(&kernel) && device_->is_capturing(stream)) {
    throw StatusError(ATTUNE_CAPTURING, "a kernel for " + to_string(kernel.problem) +
                                            " cannot be loaded during a graph capture; make this plan, or "
                                            "call attune_context_warm_up, beforehand");
  }
  return loaded_.try_emplace(&kernel, *device_, kernel, &modules_).first->second;
}

void Context::load_all(void* stream) {
  for (const Kernel& kernel : pack_.kernels) {
    if (kernel.arch == device_->info().arch) load(kernel, stream);
  }
}

}  // namespace attune
