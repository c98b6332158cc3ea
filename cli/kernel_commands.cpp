#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/commands.h"
#include "cli/problem_flags.h"
#include "cli/table.h"
#include "core/file.h"
#include "tuner/replay/replay.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

struct GenerateOptions {
  Arch arch = Arch::kGfx942;
  std::string template_name, schedule, stage, output, problem_name;
  Problem parts;
  CommonFlags flags;
  std::optional<int> head_dim_v, page_size;
  bool paged = false, backward = false;

  // The flag and the template each imply the other.
  Problem problem() const {
    return backward || template_name == "backward" ? with_pass(described(), Pass::kBackward) : described();
  }

  std::string template_for(const Problem& problem) const {
    if (!problem.backward() && template_name.empty()) throw InputError("give --template, or --backward");
    if (problem.backward() && !template_name.empty() && template_name != "backward")
      throw InputError("the backward pass's one template is backward, not " + template_name);
    return problem.backward() ? "backward" : template_name;
  }

  Problem described() const {
    require_at_least("--page-size", page_size, 1);
    Problem whole = parts;
    whole.head_dim_v = head_dim_v.value_or(whole.head_dim);
    whole.kv =
        paged || page_size || parts.sparsity != Sparsity::kNone ? KvStorage::kPaged : KvStorage::kPacked;
    whole.page_size = page_size.value_or(kAnyPageSize);
    set_kv_dtype(whole, flags.kv_dtype.value_or(whole.dtype));
    whole = flags.apply(whole);
    if (problem_name.empty()) return whole;
    if (whole != Problem{}) throw InputError("--problem says everything; leave out the flags for its parts");
    return parse_problem(problem_name);
  }
};

void add_generate(const Command& command) {
  auto& options = command.options<GenerateOptions>();
  Problem& parts = options.parts;
  command.option("--arch", "ARCH", options.arch, "gfx942, gfx950 or sm_90a", Need::kRequired);
  command.option("--template", "prefill|decode|backward", options.template_name,
                 "Needed for the forward pass");
  command.flag("--backward", options.backward, "The kernels of the problem's gradients");
  command.option("--problem", "NAME", options.problem_name,
                 "A problem's name, in place of the flags for its parts");
  command.option("--dtype", "TYPE", parts.dtype, "bf16, fp16, e4m3fn or e4m3fnuz (bf16)");
  command.option("--head-dim", "N", parts.head_dim, "(128)");
  command.option("--head-dim-v", "N", options.head_dim_v, "(that of --head-dim)");
  command.flag("--v-in-k", parts.v_in_k, "V is the first channels of K");
  command.option("--page-size", "N", options.page_size, "Paged KV, with this many tokens in a page");
  command.flag("--paged", options.paged, "Paged KV; without --page-size, the size is read at run time");
  command.option("--sparse", "tokens|pages", parts.sparsity, "Paged KV, of which each query sees a list");
  declare(command, options.flags);
  command.flag("--key-mask", parts.key_mask, "A byte for each key");
  command.flag("--tree-mask", parts.tree_mask, "A bit for each query and key");
  command.flag("--alibi", parts.alibi, "A slope for each head");
  command.option("--bias", "16-bit|fp32", parts.bias, "An additive bias of this type");
  command.flag("--sinks", parts.sinks, "A learned sink for each head");
  command.option("--schedule", "KEY=N,...", options.schedule,
                 "A name from `attune schedules`, or changes to the template's default");
  command.option("--emit", "mlir|llvm|asm|object", options.stage, "", Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "Or - for standard output", Need::kRequired);
  command.action([&] {
    const Problem problem = options.problem();
    const std::string template_name = options.template_for(problem);
    write_file(options.output, installed_toolchain().emit(options.arch, problem, template_name,
                                                          options.schedule, options.stage));
    return 0;
  });
}

struct SchedulesOptions {
  Arch arch = Arch::kGfx942;
  std::string problem, template_name;
  bool json = false;
};

void add_schedules(const Command& command) {
  auto& options = command.options<SchedulesOptions>();
  command.option("--arch", "ARCH", options.arch, "gfx942, gfx950 or sm_90a", Need::kRequired);
  command.option("--problem", "NAME", options.problem, "As `attune workload` prints it", Need::kRequired);
  command.option("--template", "prefill|decode|backward", options.template_name, "Only this one's");
  command.flag("--json", options.json, "Print JSON");
  command.action([&] {
    const Toolchain& toolchain = installed_toolchain();
    const Problem problem = parse_problem(options.problem);
    std::vector<std::string> templates = toolchain.templates(problem), names;
    if (!options.template_name.empty()) {
      if (std::ranges::count(templates, options.template_name) == 0)
        throw InputError(fmt::format("--template must be {} for this problem", fmt::join(templates, " or ")));
      templates = {options.template_name};
    }
    for (const std::string& name : templates)
      std::ranges::move(toolchain.space(options.arch, problem, name), std::back_inserter(names));
    print({.lists = {{"schedules", names}}}, form_of(options.json));
    return 0;
  });
}

struct RunOptions {
  std::string device, inputs, output, pack;
  std::optional<int> splits;
  CallOptions call;
  bool check = false, json = false;
};

// Adds the errors to the output, and returns the first bound that is broken, if any.
std::string check_replay(const SavedBatch& batch, const Replay& result, Output& output) {
  const Accuracy forward = compare_outputs(batch, result);
  output.facts.insert(
      output.facts.end(),
      {{"whole_error", forward.whole}, {"worst_row_error", forward.worst_row}, {"lse_error", forward.lse}});
  if (!batch.gradients) return forward.failure;
  const Accuracy backward = compare_gradients(batch, result);
  output.facts.insert(output.facts.end(), {{"gradient_whole_error", backward.whole},
                                           {"gradient_worst_row_error", backward.worst_row}});
  return forward.passed() ? backward.failure : forward.failure;
}

void add_run(const Command& command) {
  auto& options = command.options<RunOptions>();
  command.option("--device", "DEV", options.device, "hip:N, cuda:N, sim:mi300x or sim:mi355x",
                 Need::kRequired);
  command.option("--inputs", "FILE", options.inputs, "A safetensors file: q, k, v and their indices",
                 Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "A safetensors file for o, lse and any gradients",
                 Need::kRequired);
  command.option("--pack", "FILE", options.pack, "Without one, the default kernel is generated");
  command.option("--splits", "N", options.splits, "(the plan's choice)");
  declare(command, options.call.flags);
  command.option("--dense-layout", "LAYOUT", options.call.dense_layout,
                 "The axes of dense tensors: bshd, bhsd or sbhd (bshd)");
  command.option("--v-in-k", "DV", options.call.v_in_k, "There is no v: it is the first DV channels of k");
  command.option("--scale", "X", options.call.scale, "(head_dim^-0.5)");
  command.option("--dropout-seed", "SEED[,OFFSET]", options.call.dropout_seed,
                 "Two 64-bit numbers that choose the mask (0,0)");
  command.option("--dropout-first-head", "N", options.call.dropout_first_head,
                 "The number of query head 0 in the whole model (0)");
  command.flag("--backward", options.call.backward, "Also read do and any dlse, and write the gradients");
  command.flag("--check", options.check, "Compare with the float64 reference, and fail past the bounds");
  command.flag("--json", options.json, "Print JSON");
  command.action([&] {
    require_at_least("--splits", options.splits, 1);
    require_at_least("--dropout-first-head", options.call.dropout_first_head, 0);
    require_harmless(options.output, {options.inputs, options.pack});
    const SavedBatch batch(read_safetensors(options.inputs), options.call);
    const Replay result = replay(batch, options.device, options.pack, options.splits.value_or(0));
    write_safetensors(options.output, result.outputs);
    Output output{.facts = {{"kernel", result.kernel}}};
    if (batch.gradients) output.facts.emplace_back("backward_kernel", result.backward_kernel);
    const std::string failure = options.check ? check_replay(batch, result, output) : "";
    print(output, form_of(options.json), options.output);
    if (!failure.empty()) throw Error(failure);
    return 0;
  });
}

}  // namespace

void add_kernel_commands(const Command& root) {
  add_generate(root.subcommand("generate", "Write one kernel at one stage of its compilation"));
  add_schedules(root.subcommand("schedules", "List the schedules that the tuner chooses from"));
  add_run(root.subcommand("run", "Run attention on saved tensors"));
  add_doctor(root.subcommand("doctor", "Find the compiler and the devices, and test each device"));
}

}  // namespace attune
