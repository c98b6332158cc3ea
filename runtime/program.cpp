#include "runtime/program.h"

#include <algorithm>
#include <optional>

#include "core/integer.h"
#include "runtime/arguments.h"
#include "runtime/index_check.h"

namespace attune {
namespace {

void add(Program& program, const LoadedKernel& kernel, Role role, GridRule grid) {
  program.launches.push_back({role, &kernel.function(role), std::move(grid)});
}

Program checking_program(const LoadedKernel& kernel, const Description& plan) {
  Program program{.plan = plan, .workspace = {.check_bytes = check_workspace_bytes(plan)}};
  if (plan.check_indices) add(program, kernel, Role::kCheck, [](CallSize size) { return Grid{size.batch}; });
  return program;
}

GridRule for_each_sequence(uint32_t workgroups) {
  return [workgroups](CallSize size) { return Grid{size.tokens > 0 ? workgroups : 0, size.batch}; };
}

GridRule persistent(const GridRule& tiles, uint32_t resident_workgroups) {
  return [=](CallSize size) {
    // Tiles are dealt in pairs, and one that has no partner still takes two places.
    const Grid grid = tiles(size);
    return Grid{std::min(2 * grid.x * grid.y, resident_workgroups)};
  };
}

uint32_t utility_workgroups(int64_t tokens, int threads_per_token) {
  const int64_t threads = tokens * threads_per_token;
  if (threads > INT32_MAX - kUtilityThreads)
    throw InputError("the call needs over 2^31 threads; give it fewer tokens at a time");
  return ceil_div(threads, kUtilityThreads);
}

void launch_all(const Program& program, CallSize size, const void* arguments,
                const std::optional<CheckArgs>& check, void* stream) {
  for (const Launch& launch : program.launches) {
    const bool checks = launch.role == Role::kCheck && check;
    launch.function->launch(launch.grid(size), checks ? &*check : arguments, stream);
  }
}

}  // namespace

Program attention_program(const LoadedKernel& kernel, const Description& plan, int splits) {
  const LaunchGeometry geometry(kernel.kernel(), plan.bounds, plan.max_tokens_q, splits);
  Program program = checking_program(kernel, plan);
  program.workspace.partial_bytes = geometry.workspace_bytes();
  geometry.bind(program.constants, program.workspace.check_bytes);

  const GridRule tiles = for_each_sequence(geometry.attention_grid().x);
  const int resident = kernel.kernel().resident_workgroups * kernel.device().info().compute_units;
  add(program, kernel, Role::kAttention, resident > 0 ? persistent(tiles, resident) : tiles);
  if (!geometry.combine_grid().empty())
    add(program, kernel, Role::kCombine, for_each_sequence(geometry.combine_grid().x));
  return program;
}

Program append_program(const LoadedKernel& kernel, const Description& plan) {
  Program program = checking_program(kernel, plan);
  const int threads = plan.bounds.heads_kv * append_threads_per_row(plan.problem);
  add(program, kernel, Role::kAppend,
      [threads](CallSize size) { return Grid{utility_workgroups(size.tokens, threads)}; });
  return program;
}

Program merge_program(const LoadedKernel& kernel, const Description& plan) {
  Program program{.plan = plan};
  const int threads = plan.bounds.heads_q * merge_threads_per_row(plan.problem);
  add(program, kernel, Role::kMerge,
      [threads](CallSize size) { return Grid{utility_workgroups(size.tokens, threads), size.batch}; });
  return program;
}

void enqueue(const Program& program, const Call& call) {
  KernelArgs args = attention_args(program.plan, call, program.constants);
  const uint64_t workspace = workspace_arg(call.workspace, call.workspace_bytes, program.workspace.bytes());
  args.partial_outputs += workspace;
  args.partial_stats += workspace;
  const auto check = route_through_check(program.plan, call, /*appending=*/false, args);
  launch_all(program, {static_cast<uint32_t>(call.batch), call.queries.tokens}, &args, check, call.stream);
}

void enqueue(const Program& program, const attune_append_args& call) {
  AppendArgs args = append_args(program.plan, call);
  workspace_arg(call.workspace, call.workspace_bytes, program.workspace.bytes());
  const auto check = route_through_check(program.plan, as_call(call), /*appending=*/true, args);
  launch_all(program, {static_cast<uint32_t>(call.batch), args.tokens}, &args, check, call.stream);
}

void enqueue(const Program& program, const attune_merge_args& call) {
  const MergeArgs args = merge_args(program.plan, call);
  launch_all(program, {static_cast<uint32_t>(call.batch), call.tokens}, &args, std::nullopt, call.stream);
}

}  // namespace attune
