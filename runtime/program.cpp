#include "runtime/program.h"

#include <algorithm>
#include <optional>

#include "core/integer.h"
#include "runtime/arguments.h"
#include "runtime/errors.h"
#include "runtime/feature_arguments.h"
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
                const std::optional<CheckArgs>& check, void* stream, bool has_list = false) {
  for (const Launch& launch : program.launches) {
    if (has_list && launch.role == Role::kList) continue;
    const bool checks = launch.role == Role::kCheck && check;
    launch.function->launch(launch.grid(size), checks ? &*check : arguments, stream);
  }
}

uint32_t resident_workgroups(const LoadedKernel& kernel) {
  return kernel.kernel().resident_workgroups * kernel.device().info().compute_units;
}

void add_grid(Program& program, const LoadedKernel& kernel, int splits) {
  const LaunchGeometry geometry(kernel.kernel(), program.plan.bounds, program.plan.max_tokens_q, splits);
  program.workspace.partial_bytes = geometry.workspace_bytes();
  geometry.bind(program.constants, program.workspace.check_bytes);

  const GridRule tiles = for_each_sequence(geometry.attention_grid().x);
  const uint32_t resident = resident_workgroups(kernel);
  add(program, kernel, Role::kAttention, resident > 0 ? persistent(tiles, resident) : tiles);
  if (!geometry.combine_grid().empty())
    add(program, kernel, Role::kCombine, for_each_sequence(geometry.combine_grid().x));
}

void add_list(Program& program, const LoadedKernel& kernel, int splits) {
  if (!kernel.kernel().takes_lists()) throw InputError("the kernel is from before work lists; pack it again");
  const ListGeometry& list =
      program.list.emplace(kernel.kernel(), program.plan.bounds, program.plan.max_tokens_q, splits,
                           kernel.device().info().compute_units);
  program.workspace.list_bytes = list.list_bytes();
  program.workspace.partial_bytes = list.workspace_bytes();
  list.bind(program.constants, program.workspace.check_bytes + list.list_bytes());

  const auto fixed = [](uint32_t workgroups) {
    return [workgroups](CallSize size) { return Grid{size.batch > 0 && size.tokens > 0 ? workgroups : 0}; };
  };
  const uint32_t resident = resident_workgroups(kernel);
  add(program, kernel, Role::kList, fixed(1));
  add(program, kernel, Role::kAttention, [list, resident](CallSize size) {
    const uint32_t items = list.most_items(size.batch, size.tokens);
    return Grid{resident > 0 ? std::min(items, resident) : items};
  });
  if (list.combine_workgroups() > 0) add(program, kernel, Role::kCombine, fixed(list.combine_workgroups()));
}

CallSize size_of(const Program& program, int32_t batch, const attune_sequences& queries) {
  const CallSize size{static_cast<uint32_t>(batch), query_tokens(batch, queries)};
  require(!program.list || program.list->holds(size.batch, size.tokens), "the batch",
          "has more tiles than one launch can take; give it fewer tokens at a time");
  return size;
}

}  // namespace

Program attention_program(const LoadedKernel& kernel, const Description& plan, int splits) {
  Program program = checking_program(kernel, plan);
  (is_listed(splits) ? add_list : add_grid)(program, kernel, splits);
  return program;
}

Program append_program(const LoadedKernel& kernel, const Description& plan) {
  Program program = checking_program(kernel, plan);
  program.takes_slots = kernel.kernel().takes_slots();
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
  const uint64_t given_list =
      array_arg("work_list", call.work_list, Presence::kOptional, kTensorAlignmentBytes);
  if (program.list)
    args.list.address = given_list != 0 ? given_list : workspace + program.workspace.check_bytes;
  const auto check = route_through_check(program.plan, call, /*appending=*/false, args);
  const CallSize size = size_of(program, call.batch, call.queries);
  with_feature_args(program.plan, call, args, [&](const KernelArgs& whole) {
    launch_all(program, size, &whole, check, call.stream, given_list != 0);
  });
}

void enqueue(const Program& program, const attune_work_list_args& call) {
  KernelArgs args = list_args(program.plan, call, program.constants);
  require(call.work_list_bytes >= program.workspace.list_bytes, "work_list_bytes",
          "is less than the plan's work_list_bytes");
  args.list.address =
      array_arg("work_list", call.work_list, required_unless(!program.list), kTensorAlignmentBytes);
  const CallSize size = size_of(program, call.batch, call.queries);
  for (const Launch& launch : program.launches) {
    if (launch.role == Role::kList) launch.function->launch(launch.grid(size), &args, call.stream);
  }
}

void enqueue(const Program& program, const attune_append_args& call) {
  AppendArgs args = append_args(program.plan, call);
  if (call.slots != nullptr && !program.takes_slots)
    throw StatusError(ATTUNE_NO_KERNEL, "the kernel is from before appends by slot; pack it again");
  workspace_arg(call.workspace, call.workspace_bytes, program.workspace.bytes());
  const auto check = route_through_check(program.plan, as_call(call), /*appending=*/true, args);
  launch_all(program, {static_cast<uint32_t>(call.batch), args.tokens}, &args, check, call.stream);
}

void enqueue(const Program& program, const attune_merge_args& call) {
  const MergeArgs args = merge_args(program.plan, call);
  launch_all(program, {static_cast<uint32_t>(call.batch), call.tokens}, &args, std::nullopt, call.stream);
}

}  // namespace attune
