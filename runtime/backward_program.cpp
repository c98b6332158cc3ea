#include "runtime/backward_program.h"

#include <algorithm>

#include "core/integer.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/feature_arguments.h"
#include "runtime/index_check.h"

namespace attune {
namespace {

BackwardSize size_of(const Description& plan, const Call& call) {
  const attune_sequences &queries = call.queries, &keys = call.kv.sequences;
  return {
      .shape = {call.batch, plan.bounds.heads_q, plan.bounds.heads_kv, static_cast<int>(queries.tokens),
                static_cast<int>(keys.tokens)},
      .packed_q = queries.cu_seqlens != nullptr,
      .packed_kv = keys.cu_seqlens != nullptr,
      .has_lengths = queries.seq_lens != nullptr || keys.seq_lens != nullptr || call.kv.kv_starts != nullptr};
}

uint32_t delta_workgroups(const Description& plan, const Call& call) {
  const int64_t outer = call.queries.cu_seqlens != nullptr ? 1 : call.batch;
  const int64_t workgroups = outer * ceil_div(call.queries.tokens, kDeltaTokens) * plan.bounds.heads_q;
  require(workgroups <= INT32_MAX / kUtilityThreads, "the call",
          "needs over 2^31 threads; give it fewer tokens at a time");
  return static_cast<uint32_t>(workgroups);
}

void launch_each(const BackwardProgram& program, const Call& call, BackwardArgs& args,
                 const BackwardLaunch& launch) {
  const Description& plan = program.plan;
  const uint64_t least_bytes = program.least_workspace_bytes();
  require(call.workspace_bytes >= least_bytes, "workspace_bytes",
          "is less than the plan's least_workspace_bytes");
  const uint64_t workspace = workspace_arg(call.workspace, call.workspace_bytes, least_bytes);
  args.row_stats.address = workspace + check_workspace_bytes(plan);

  const int compute_units = program.kernel.device().info().compute_units;
  const BackwardSize size = size_of(plan, call);
  // A larger workspace than the plan asks for changes no bit.
  const uint64_t scratch_bytes = std::min(call.workspace_bytes, program.workspace_bytes()) - least_bytes;
  // Only the dq that computes the scores can write dBias.
  const BackwardGeometry geometry(program.kernel.kernel(), compute_units, size, program.splits,
                                  static_cast<int64_t>(scratch_bytes),
                                  args.d_bias.address != 0 ? Spilling::kNever : program.spilling);
  const Grid delta_grid{delta_workgroups(plan, call)};
  const auto batch = static_cast<uint32_t>(call.batch);

  if (const auto check = route_through_check(plan, call, /*appending=*/false, args))
    launch(Role::kCheck, {batch}, &*check);
  if (batch > 0) launch(Role::kDelta, delta_grid, &args);
  const bool may_leave_rows = size.packed_q || size.packed_kv || size.has_lengths || plan.check_indices ||
                              plan.problem.key_mask || plan.problem.tree_mask ||
                              plan.problem.bias != BiasType::kNone;
  if (may_leave_rows && batch > 0) {
    // A workgroup clears a token at a time, so a short call has no use for a full chip.
    const int tokens = std::max(size.shape.seqlen_q, size.shape.seqlen_kv);
    args.clear_workgroups = std::min(ceil_div(4 * compute_units, call.batch), tokens / 16 + 1);
    launch(Role::kClear, {batch * args.clear_workgroups}, &args);
  }
  if (args.d_sinks != 0) launch(Role::kSinkGradients, {static_cast<uint32_t>(plan.bounds.heads_q)}, &args);
  if (batch == 0) return;
  geometry.for_each_launch(args, workspace + least_bytes,
                           [&](Role role, uint32_t workgroups) { launch(role, {workgroups}, &args); });
}

}  // namespace

uint64_t BackwardProgram::least_workspace_bytes() const {
  // The scratch follows, and its stores should fill whole cache lines.
  constexpr uint64_t kAlignmentBytes = 256;
  const int64_t rows = int64_t{plan.max_tokens_q} * plan.bounds.heads_q;
  return round_up(check_workspace_bytes(plan) + rows * sizeof(RowStats), kAlignmentBytes);
}

uint64_t BackwardProgram::workspace_bytes() const {
  return least_workspace_bytes() + BackwardGeometry::most_scratch_bytes(kernel.kernel(), plan.bounds, splits);
}

void for_each_launch(const BackwardProgram& program, const Call& call, const attune_gradients& gradients,
                     const BackwardLaunch& launch) {
  BackwardArgs args = backward_args(program.plan, call, gradients);
  with_feature_args(program.plan, call, args,
                    [&](BackwardArgs& whole) { launch_each(program, call, whole, launch); });
}

void enqueue(const BackwardProgram& program, const Call& call, const attune_gradients& gradients) {
  // std::function holds two references without allocating.
  for_each_launch(program, call, gradients, [&program, &call](Role role, Grid grid, const void* argument) {
    program.kernel.function(role).launch(grid, argument, call.stream);
  });
}

}  // namespace attune
