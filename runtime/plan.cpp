#include "runtime/plan.h"

#include <cstdio>

#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/index_check.h"

namespace attune {
namespace {

// A bound that was forgotten would make launches drop their queries or keys, silently.
Description with_bounds(const attune_plan_desc& desc) {
  require(desc.max_batch > 0, "max_batch", "must be at least 1");
  require(desc.max_seqlen_q > 0, "max_seqlen_q", "must be at least 1");
  require(desc.max_seqlen_kv > 0, "max_seqlen_kv", "must be at least 1");
  require(desc.max_tokens_q >= 0, "max_tokens_q", "is negative");
  return Description(desc);
}

}  // namespace

Plan::Plan(std::shared_ptr<Context> context, const attune_plan_desc& desc)
    : context_(std::move(context)),
      described_(with_bounds(desc)),
      selection_(context_->select(described_)),
      kernel_(context_->load(*selection_.kernel, desc.stream)),
      attention_(attention_program(kernel_, described_, desc.splits != 0 ? desc.splits : selection_.splits)),
      append_(append_program(kernel_, described_)),
      merge_(merge_program(kernel_, described_)),
      explanation_(explain()) {
  if (environment("ATTUNE_LOG")) {
    std::fprintf(stderr, "attune: %s %s: %s\n", to_string(described_.problem).c_str(),
                 to_string(described_.bounds).c_str(), explanation_.c_str());
  }
}

std::string Plan::explain() const {
  const Kernel& kernel = *selection_.kernel;
  Selection launched = selection_;
  launched.splits = attention_.constants.splits;
  std::string text = to_string(launched);
  if (launched.splits != (described_.splits != 0 ? described_.splits : selection_.splits)) {
    text += "; invariant numerics cannot split these bounds";
  } else if (described_.splits != 0) {
    text += "; the caller chose the splits";
  }
  if (kernel.problem.page_size != described_.problem.page_size) text += "; the page size is read at run time";
  if (kernel.problem.v_in_k != described_.problem.v_in_k) text += "; V is read apart from K";
  if (!kernel.contract.empty()) text += "; contract " + kernel.contract;
  return text;
}

attune_plan_info Plan::info() const {
  static_assert(static_cast<int>(Match::kOtherChip) == ATTUNE_MATCH_OTHER_CHIP);
  return {.struct_size = sizeof(attune_plan_info),
          .workspace_bytes = attention_.workspace.bytes(),
          .match = static_cast<int32_t>(selection_.match),
          .measured = selection_.tuned != nullptr && selection_.tuned->measured,
          .splits = attention_.constants.splits,
          .description = explanation_.c_str(),
          .contract = selection_.kernel->contract.c_str()};
}

void Plan::check_result(void* stream, const void* workspace, int batch) const {
  require(described_.check_indices, "the plan", "lacks ATTUNE_OPTION_CHECK_INDICES");
  require_batch(described_, batch);
  require(workspace != nullptr || batch == 0, "workspace", "is null");
  require_no_finding(context_->device(), stream, workspace, batch);
}

}  // namespace attune
