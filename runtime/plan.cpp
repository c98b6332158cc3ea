#include "runtime/plan.h"

#include "core/scratch_limit.h"
#include "runtime/index_check.h"
#include "runtime/recording.h"

namespace attune {

Plan::Plan(std::shared_ptr<Context> context, const attune_plan_desc& desc)
    : context_(std::move(context)),
      described_(Description::with_bounds(desc)),
      selection_(context_->select(described_, Batch::kEven)),
      append_(append_program(context_->load(*selection_.kernel, desc.stream), described_)),
      merge_(merge_program(context_->load(*selection_.kernel, desc.stream), described_)) {
  add_programs(Selection(selection_), context_->select(described_, Batch::kMixed), desc.stream);
  explanation_ = explain();
  log_plan(described_, explanation_);
}

void Plan::add_programs(const Selection& even, const Selection& mixed, void* stream) {
  const Shape& bounds = described_.bounds;
  const int wanted = described_.splits;
  const Selection full = for_full_call(even, mixed, bounds);
  selection_ = full;
  rows_per_tile_ = full.kernel->rows_per_workgroup;
  prefers_list_ = wanted == 0 && is_listed(full.splits);

  // Past a grid's limit, only a list can serve. It then stands in for any split count but 1.
  const bool fits_grid = bounds.batch <= kMaxGridBatch;
  if (wanted != 0) selection_.splits = wanted;
  if (mixed.kernel->takes_lists() && (wanted <= 1 || !fits_grid)) {
    Selection list = prefers_list_ ? full : mixed;
    list.splits = wanted == 1 ? kUnsplitList : is_listed(list.splits) ? list.splits : kDefaultList;
    listed_ = make_program(*list.kernel, list.splits, stream);
    if (prefers_list_ || !fits_grid ||
        is_ragged(rows_per_tile_, bounds, bounds.batch, described_.max_tokens_q))
      selection_ = list;
  }
  if (!listed_ && is_listed(selection_.splits))
    selection_.splits = default_splits(*full.kernel, bounds, context_->device().info().compute_units);
  // Where the list is the rule, the grid serves a call that brings no workspace, and so it needs none.
  try {
    grid_ = make_program(*full.kernel, std::max(selection_.splits, 1), stream);
  } catch (const InputError&) {
    if (!is_listed(selection_.splits)) throw;
  }
}

Program Plan::make_program(const Kernel& kernel, int splits, void* stream) {
  Program program = attention_program(context_->load(kernel, stream), described_, splits);
  warning_ = scratch_warning(kernel, context_->device().info().compute_units).value_or(warning_);
  return program;
}

bool Plan::makes_list(int32_t batch, const attune_sequences& queries) const {
  if (!listed_ || !grid_) return listed_.has_value();
  const int64_t tokens = query_tokens(batch, queries);
  return (prefers_list_ || is_ragged(rows_per_tile_, described_.bounds, batch, tokens)) &&
         listed_->list->holds(batch, tokens);
}

const Program& Plan::program_for(const Call& call) const {
  if (!listed_ || !grid_) return listed_ ? *listed_ : *grid_;
  if (call.work_list != nullptr) return *listed_;
  const bool has_room = call.workspace_bytes >= listed_->workspace.bytes();
  return has_room && makes_list(call.batch, call.queries) ? *listed_ : *grid_;
}

std::string Plan::explain() const {
  const Kernel& kernel = *selection_.kernel;
  Selection launched = selection_;
  if (!is_listed(selection_.splits)) launched.splits = grid_->constants.splits;
  std::string text = to_string(launched);
  if (launched.splits != selection_.splits) {
    text += "; invariant numerics cannot split these bounds";
  } else if (described_.splits != 0 && selection_.splits != kDefaultList) {
    text += "; the caller chose the splits";
  }
  if (kernel.problem.page_size != described_.problem.page_size) text += "; the page size is read at run time";
  if (kernel.problem.v_in_k != described_.problem.v_in_k) text += "; V is read apart from K";
  if (!kernel.contract.empty()) text += "; contract " + kernel.contract;
  if (!warning_.empty()) text += "; " + warning_;
  return text;
}

attune_plan_info Plan::info() const {
  const uint64_t workspace_bytes =
      std::max(grid_ ? grid_->workspace.bytes() : 0, listed_ ? listed_->workspace.bytes() : 0);
  attune_plan_info info = selection_info(selection_, explanation_, warning_);
  info.workspace_bytes = info.least_workspace_bytes = workspace_bytes;
  info.splits = is_listed(selection_.splits) ? 1 : grid_->constants.splits;
  info.work_list_bytes = listed_ ? listed_->workspace.list_bytes : 0;
  return info;
}

void Plan::check_result(void* stream, const void* workspace, int batch) const {
  require_no_finding(described_, context_->device(), stream, workspace, batch);
}

}  // namespace attune
