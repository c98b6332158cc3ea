#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/table.h"
#include "core/file.h"
#include "tuner/doctor.h"
#include "tuner/replay.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

struct GenerateOptions {
  Arch arch = Arch::kGfx942;
  std::string template_name, schedule, stage, output;
  Problem problem;
  std::optional<int> head_dim_v, page_size;
  bool paged = false;
};

void add_generate(const Command& command) {
  auto& options = command.options<GenerateOptions>();
  Problem& problem = options.problem;
  command.option("--arch", "ARCH", options.arch, "gfx942, gfx950 or sm_90a", Need::kRequired);
  command.option("--template", "prefill|decode", options.template_name, "", Need::kRequired);
  command.option("--dtype", "bf16|fp16", problem.dtype, "(bf16)");
  command.option("--head-dim", "N", problem.head_dim, "(128)");
  command.option("--head-dim-v", "N", options.head_dim_v, "(that of --head-dim)");
  command.option("--page-size", "N", options.page_size, "Paged KV, with this many tokens in a page");
  command.flag("--paged", options.paged, "Paged KV; without --page-size, the size is read at run time");
  command.flag("--causal", problem.causal, "Aligned bottom-right");
  command.option("--numerics", "fast|invariant", problem.numerics, "(fast)");
  command.option("--schedule", "KEY=N,...", options.schedule, "Changes to the template's default schedule");
  command.option("--emit", "mlir|llvm|asm|object", options.stage, "", Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "Or - for standard output", Need::kRequired);
  command.action([&] {
    require_at_least("--page-size", options.page_size, 1);
    problem.head_dim_v = options.head_dim_v.value_or(problem.head_dim);
    problem.kv = options.paged || options.page_size ? KvStorage::kPaged : KvStorage::kPacked;
    problem.page_size = options.page_size.value_or(kAnyPageSize);
    const std::string bytes = installed_toolchain().emit(options.arch, problem, options.template_name,
                                                         options.schedule, options.stage);
    if (options.output == "-") {
      fmt::print("{}", bytes);
    } else {
      write_file(options.output, bytes);
    }
    return 0;
  });
}

struct RunOptions {
  std::string device, inputs, output, pack;
  std::optional<int> splits;
  CallOptions call;
  bool check = false, json = false;
};

void add_run(const Command& command) {
  auto& options = command.options<RunOptions>();
  command.option("--device", "DEV", options.device, "hip:N, cuda:N, sim:mi300x or sim:mi355x",
                 Need::kRequired);
  command.option("--inputs", "FILE", options.inputs, "A safetensors file: q, k, v and their indices",
                 Need::kRequired);
  command.option("-o,--output", "FILE", options.output, "A safetensors file for o and lse", Need::kRequired);
  command.option("--pack", "FILE", options.pack, "Without one, the default kernel is generated");
  command.option("--splits", "N", options.splits, "(the plan's choice)");
  command.option("--numerics", "fast|invariant", options.call.numerics, "(fast)");
  command.option("--kv-layout", "nhd|hnd", options.call.kv_layout, "The axes of a page (nhd)");
  command.flag("--causal", options.call.causal, "Aligned bottom-right");
  command.option("--window", "LEFT,RIGHT", options.call.window, "Only -1,-1 and -1,0 so far");
  command.option("--scale", "X", options.call.scale, "(head_dim^-0.5)");
  command.option("--softcap", "X", options.call.softcap, "Only 0 so far");
  command.flag("--check", options.check, "Compare with the float64 reference, and fail past the bounds");
  command.flag("--json", options.json, "Print JSON");
  command.action([&] {
    require_at_least("--splits", options.splits, 1);
    for (const std::string& input : {options.inputs, options.pack}) require_distinct(input, options.output);
    const SavedBatch batch(read_safetensors(options.inputs), options.call);
    const Replay result = replay(batch, options.device, options.pack, options.splits.value_or(0));
    write_safetensors(options.output, result.outputs);
    Output output{.facts = {{"kernel", result.kernel}}};
    const Accuracy accuracy = options.check ? compare(batch, result.outputs) : Accuracy{};
    if (options.check) {
      output.facts.insert(output.facts.end(), {{"whole_error", accuracy.whole},
                                               {"worst_row_error", accuracy.worst_row},
                                               {"lse_error", accuracy.lse}});
    }
    print(output, form_of(options.json));
    if (!accuracy.passed()) throw Error(accuracy.failure);
    return 0;
  });
}

struct DoctorOptions {
  std::vector<std::string> devices;
  std::string pack;
  bool json = false;
};

void add_doctor(const Command& command) {
  auto& options = command.options<DoctorOptions>();
  command.option("--device", "DEV", options.devices, "(every one that is found)");
  command.option("--pack", "FILE", options.pack, "Test this pack's kernels, which needs no compiler");
  command.flag("--json", options.json, "Print JSON");
  command.action([&] {
    const std::vector<Finding> findings = diagnose(options.devices, options.pack);
    Table table{"findings", {{"subject"}, {"state"}, {"detail"}}};
    for (const Finding& finding : findings)
      table.rows.push_back({finding.subject, finding.state, finding.detail});
    print({.tables = {table}}, form_of(options.json));
    return std::ranges::count(findings, "failed", &Finding::state) > 0 ? 1 : 0;
  });
}

}  // namespace

void add_kernel_commands(const Command& root) {
  add_generate(root.subcommand("generate", "Write one kernel at one stage of its compilation"));
  add_run(root.subcommand("run", "Run attention on saved tensors"));
  add_doctor(root.subcommand("doctor", "Find the compiler and the devices, and test each device"));
}

}  // namespace attune
