#include "tuner/workload/training.h"

#include <algorithm>

namespace attune {
namespace {

bool decodes(const WorkItem& item) {
  constexpr int kMostDraftTokens = 8;
  const auto is_decode = [](Lengths length) { return length.q <= kMostDraftTokens && length.q < length.kv; };
  const Shape& shape = item.shape;
  return item.problem.paged() && (shape.is_mixed() ? std::ranges::any_of(shape.mix, is_decode)
                                                   : is_decode({shape.seqlen_q, shape.seqlen_kv}));
}

}  // namespace

Problem trained_problem(Problem problem) {
  // Lists have no unpaged form.
  if (problem.sparsity != Sparsity::kNone) return with_pass(problem, Pass::kForward);
  problem.kv = KvStorage::kPacked;
  problem.page_size = kAnyPageSize;
  problem.layout = KvLayout::kRows;
  problem.cache = CacheType::kSame;
  return with_pass(problem, Pass::kForward);
}

void add_training(Workload& workload, const WorkItem& item) {
  const Problem forward = trained_problem(item.problem), backward = with_pass(forward, Pass::kBackward);
  auto reason = why_unsupported_everywhere(backward);
  // A uniform Shape that is too large is shrunk.
  if (!reason && item.shape.is_mixed()) reason = why_past_limits(backward, item.shape);
  if (reason) return workload.note_once("--training leaves out some shapes: " + *reason);
  for (const Problem& problem : {forward, backward}) {
    if (!workload.has(problem, item.shape)) workload.add_bounds({problem, item.shape, item.weight});
  }
}

Workload with_training(const Workload& workload) {
  Workload all = workload;
  for (const WorkItem& item : workload.items()) {
    if (decodes(item)) {
      all.note_once(
          "--training leaves out the steps that decode from a paged cache, which has no backward pass");
    } else {
      add_training(all, item);
    }
  }
  return all;
}

}  // namespace attune
