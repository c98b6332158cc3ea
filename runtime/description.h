// attune_plan_desc, to and from the project's own terms.
#pragma once

#include "attune/attune.h"
#include "core/problem.h"
#include "core/shape.h"

namespace attune {

struct Description {
  // Throws InputError at a field that is out of range, or that has no meaning beside the others.
  explicit Description(const attune_plan_desc& desc);
  // The same for a plan, which must have its bounds.
  static Description with_bounds(const attune_plan_desc& desc);

  // Only kernels for any page size can begin in the middle of a page.
  Problem kernel_problem() const;
  // What is worth tuning for this plan: the bounds, cut down to max_tokens_q.
  Shape heaviest_batch() const;

  Problem problem;
  Captures captures;
  bool has_functions = false;  // Even if the Problem has folded them away.
  Shape bounds;
  int max_tokens_q = 0;
  int splits = 0;
  bool kv_starts = false;
  bool check_indices = false;
};

attune_plan_desc plan_desc(const Problem& problem, const Shape& bounds);

}  // namespace attune
