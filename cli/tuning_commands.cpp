#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "cli/commands.h"
#include "cli/problem_flags.h"
#include "cli/winner_table.h"
#include "core/file.h"
#include "core/process/main_support.h"
#include "tuner/measure/timing_model.h"
#include "tuner/packaging/packing.h"
#include "tuner/tune.h"
#include "tuner/workload/model.h"
#include "tuner/workload/training.h"

namespace attune {
namespace {

struct WorkloadOptions {
  std::string model, workload, problem;
  std::vector<std::string> shapes;
  Deployment deployment;
  std::string shard;
  bool training = false, json = false;

  bool operator==(const WorkloadOptions&) const = default;

  void declare(const Command& command) {
    command.option("--model", "CONFIG", model,
                   "A Hugging Face config.json, its folder, or a cached model's name");
    command.option("--workload", "FILE", workload, "A CSV or JSON file of shapes");
    command.option("--problem", "NAME", problem, "One problem by its name, with --shape");
    command.option("--shape", "NAME", shapes, "batch=8,heads_q=8,heads_kv=2,seqlen_q=1,seqlen_kv=4096");
    command.option("--tp", "N", deployment.tensor_parallel, "Tensor-parallel ranks that share the heads (1)");
    command.option("--page-size", "N", deployment.page_size, "Tokens in a page of the KV cache (16)");
    command.option("--dtype", "TYPE", deployment.dtype,
                   "bf16, fp16, e4m3fn or e4m3fnuz, if not the config's");
    command.option("--kv-dtype", "TYPE", deployment.kv_dtype,
                   "An fp8 cache: e4m3fnuz on gfx942, and e4m3fn elsewhere");
    command.option("--kv-layout", "LAYOUT", deployment.kv_layout,
                   "nhd, hnd, vectorized or vllm-classic (nhd)");
    command.option("--numerics", "fast|invariant", deployment.numerics, "(fast)");
    attune::declare(command, deployment.sparse);
    command.flag("--training", training, "Add the backward pass, and the forward pass on unpaged K and V");
    command.option("--shard", "I/N", shard, "Only every Nth shape; count I from 0 or from 1");
    command.flag("--json", json, "Print JSON");
  }

  // The Model has no layers unless --model is given.
  std::pair<Model, Workload> read() const {
    if (!model.empty() + !workload.empty() + !problem.empty() != 1) {
      throw InputError("give one of --model, --workload and --problem");
    }
    if (problem.empty() != shapes.empty()) throw InputError("--problem and --shape go together");
    require_at_least("--tp", deployment.tensor_parallel, 1);
    require_at_least("--page-size", deployment.page_size, 1);
    Model layers;
    Workload all;
    if (!model.empty()) {
      layers = read_model(model, deployment);
      all = workload_of(layers, training);
    } else if (!workload.empty()) {
      all = read_workload(workload, deployment);
    } else if (deployment != Deployment{}) {
      throw InputError(
          "--problem and --shape say everything; leave out --tp, --page-size, --dtype, --kv-dtype, "
          "--kv-layout, --numerics and the flags for token lists");
    }
    for (const std::string& shape : shapes) all.add_bounds({parse_problem(problem), parse_shape(shape)});
    if (training && model.empty()) all = with_training(all);
    return {layers, shard.empty() ? all : all.shard(shard)};
  }
};

Table layer_table(const Model& model) {
  Table table{"layers",
              {{"name"},
               {"count"},
               {"heads_q"},
               {"heads_kv"},
               {"head_dim"},
               {"head_dim_v"},
               {"window_left"},
               {"chunk"},
               {"softcap", Column::kNowhere},
               {"sinks"},
               {"causal"},
               {"problem", Column::kNowhere},
               {"supported"},
               {"why_unsupported", Column::kNowhere}}};
  for (const Layer& layer : model.layers) {
    table.rows.push_back({layer.name, layer.count ? Cell(*layer.count) : Cell(), layer.heads_q,
                          layer.heads_kv, layer.problem.head_dim, layer.problem.head_dim_v,
                          layer.problem.window_left, layer.problem.chunk, layer.softcap, layer.problem.sinks,
                          layer.problem.causal, to_string(layer.problem), layer.unsupported.empty(),
                          fmt::to_string(fmt::join(layer.unsupported, "; "))});
  }
  return table;
}

// Its JSON and CSV are workload files.
Table shape_table(const Workload& workload) {
  Table table{"shapes",
              {{"batch"},
               {"heads_q"},
               {"heads_kv"},
               {"seqlen_q"},
               {"seqlen_kv"},
               {"head_dim", Column::kNowhere},
               {"head_dim_v", Column::kNowhere},
               {"dtype", Column::kNowhere},
               {"kv", Column::kNowhere},
               {"page_size", Column::kNowhere},
               {"causal", Column::kNowhere},
               {"numerics", Column::kNowhere},
               {"pass", Column::kNowhere},
               {"weight"},
               {"problem", Column::kHeading},
               {"length_mix", Column::kNowhere},
               {"mix", Column::kRemark}}};
  for (const auto& [problem, shape, weight] : workload.items()) {
    table.rows.push_back({shape.batch, shape.heads_q, shape.heads_kv, shape.seqlen_q, shape.seqlen_kv,
                          problem.head_dim, problem.head_dim_v, to_string(problem.dtype),
                          to_string(problem.kv), problem.page_size, problem.causal,
                          to_string(problem.numerics), to_string(problem.pass), weight, to_string(problem),
                          to_string(shape.mix), mix_summary(shape)});
  }
  return table;
}

void add_workload(const Command& command) {
  auto& options = command.options<WorkloadOptions>();
  auto& csv = command.options<bool>();
  options.declare(command);
  command.flag("--csv", csv, "Print the shapes as a workload file");
  command.action([&] {
    const auto [model, workload] = options.read();
    Output output{.tables = {layer_table(model), shape_table(workload)}, .notes = workload.notes};
    if (csv) output.tables.erase(output.tables.begin());
    print(output, form_of(options.json, csv));
    return 0;
  });
}

struct TuneArguments {
  WorkloadOptions source;
  std::vector<std::string> devices;
  std::string database, job, pack;
  std::optional<Arch> arch;
  TuneOptions tuning{.jobs = usable_cores()};
  std::optional<double> budget_seconds;
  bool refresh = false;
};

int write_job(const TuneArguments& arguments, const Job& job, std::vector<std::string> notes = {}) {
  write_file(arguments.job, serialize(job));
  const int64_t compiled = std::ranges::count_if(job.kernels, has_code);
  if (compiled < std::ssize(job.kernels)) {
    notes.push_back(
        fmt::format("the budget had time to compile {} of {} schedules, and the worker searches only those",
                    compiled, job.kernels.size()));
  }
  print({.facts = {{"job", arguments.job}, {"shapes", std::ssize(job.tasks)}, {"kernels", compiled}},
         .notes = std::move(notes)},
        form_of(arguments.source.json), arguments.job);
  return 0;
}

Output summary_output(const TuneArguments& arguments, const Standings& standings, const JobSummary& summary) {
  Output output = winners_output(standings);
  if (!arguments.source.json) output.tables = {narrow_winner_table(standings)};
  output.facts = {{"shapes_tuned", summary.tuned},
                  {"already_tuned", summary.already_tuned},
                  {"without_a_winner", summary.abandoned},
                  {"kernels_failed", summary.failed_kernels}};
  return output;
}

int emit_job(const TuneArguments& arguments, const Workload& workload) {
  require_supported(*arguments.arch, workload);
  require_harmless(arguments.job,
                   {arguments.database, arguments.source.workload, config_file(arguments.source.model)});
  std::optional<Database> database;
  if (!arguments.database.empty()) database = Database::reader(arguments.database);
  const Job job = make_job(installed_toolchain(), workload, *arguments.arch, database ? &*database : nullptr,
                           arguments.tuning);
  return write_job(arguments, job);
}

// What `attune pack --db` would write, for the device's architecture.
void pack_if_asked(const TuneArguments& arguments, const Devices& devices, Output& output) {
  if (arguments.pack.empty()) return;
  const Toolchain& toolchain = installed_toolchain();
  const Review review(Database::reader(arguments.database), &toolchain,
                      {.arch = parse_value<Arch>(devices.kind.arch, "arch"), .jobs = arguments.tuning.jobs});
  const auto [pack, notes] = make_pack(review, &toolchain, /*training=*/false);
  write_file(arguments.pack, serialize(pack));
  output.facts.emplace_back("pack", arguments.pack);
  add_upgrade_report(review, output);
  output.notes.insert(output.notes.end(), notes.begin(), notes.end());
}

Devices devices_for(const TuneArguments& arguments) {
  Devices devices = find_devices(arguments.devices, arguments.tuning.jobs);
  if (is_calibrated(devices.kind))
    warn("these estimates use a calibration, which `attune sim calibrate --show` prints");
  return devices;
}

int tune_here(const TuneArguments& arguments, const Workload& workload) {
  const Devices devices = devices_for(arguments);
  require_supported(parse_value<Arch>(devices.kind.arch, "arch"), workload);
  Database database = Database::writer(arguments.database);
  const JobSummary summary = tune(installed_toolchain(), workload, devices, database, arguments.tuning);
  Output output = summary_output(arguments, standings_for(database, workload, devices.kind), summary);
  output.facts.emplace_back("cut_short", std::ssize(summary.cut_short));
  if (!summary.cut_short.empty()) {
    output.notes.push_back(
        fmt::format("the budget cut short the search of {} of {} shapes. A rerun goes on from there",
                    summary.cut_short.size(), workload.items().size()));
  }
  pack_if_asked(arguments, devices, output);
  print(output, form_of(arguments.source.json), arguments.pack);
  return summary.abandoned > 0 ? 1 : 0;
}

// Afterwards the default is a current winner, so nothing else would tell that these shapes are untuned.
std::vector<std::string> notes_on_lost(const Review& review, std::span<const StaleWinner> winners) {
  std::vector<std::string> notes;
  for (const auto& [row, why_lost] : winners) {
    if (!why_lost || review.kernel(row) != nullptr) continue;
    notes.push_back(
        fmt::format("{} {} at {} is retimed with only the default, since its winner {} is lost: {}. `attune "
                    "tune --retune` "
                    "searches again",
                    row.run.arch, row.problem, row.shape, row.schedule, *why_lost));
  }
  return notes;
}

int emit_refresh_job(const TuneArguments& arguments) {
  require_harmless(arguments.job, {arguments.database});
  const Toolchain& toolchain = installed_toolchain();
  const Review review(Database::reader(arguments.database), &toolchain,
                      {.arch = arguments.arch, .jobs = arguments.tuning.jobs});
  std::vector<std::string> notes = notes_on_lost(review, review.stale());
  notes.push_back(review.stale().empty()
                      ? "no winner for " + to_string(*arguments.arch) + " is stale"
                      : "the job retimes stale winners: " + count_by_device(review.stale()));
  return write_job(arguments, make_refresh_job(toolchain, review, review.stale(), *arguments.arch), notes);
}

int refresh_here(const TuneArguments& arguments) {
  const Database database = Database::reader(arguments.database);
  const Devices devices = devices_for(arguments);
  const Run& device = devices.kind;
  const Toolchain& toolchain = installed_toolchain();
  Review review(database, &toolchain, {.jobs = arguments.tuning.jobs});
  std::vector<StaleWinner> stale = review.stale();
  std::erase_if(stale, [&](const StaleWinner& winner) { return !can_refresh(device, winner); });
  const std::vector<std::string> lost = notes_on_lost(review, stale);
  JobSummary summary;
  if (!stale.empty()) {
    const Job job = make_refresh_job(toolchain, review, stale, parse_value<Arch>(device.arch, "arch"));
    Database writer = Database::writer(arguments.database);
    summary = run_into(writer, job, devices, arguments.tuning.timeout_seconds);
    review = Review(writer, &toolchain, review.options());
  }

  std::set<Contest> retimed;
  for (const StaleWinner& winner : stale) retimed.insert(contest_of(winner.row));
  Standings shown;
  for (const Winner& winner : review.standings().winners) {
    const Run& run = winner.row.run;
    if (winner.stale || run.arch != device.arch || run.compute_units != device.compute_units) continue;
    if (retimed.contains(contest_of(winner.row))) {
      shown.winners.push_back(winner);
    } else {
      ++summary.already_tuned;
    }
  }
  Output output = summary_output(arguments, shown, summary);
  output.facts.emplace_back("still_stale", std::ssize(review.stale()));
  output.notes.insert(output.notes.end(), lost.begin(), lost.end());
  if (stale.empty())
    output.notes.push_back("there is no stale winner that " + devices.names.front() + " can retime");
  if (!review.stale().empty()) {
    output.notes.push_back("still stale: " + count_by_device(review.stale()) +
                           ". Each needs a refresh on such a device, and a measured one needs a real GPU");
  }
  pack_if_asked(arguments, devices, output);
  print(output, form_of(arguments.source.json), arguments.pack);
  return summary.abandoned > 0 ? 1 : 0;
}

int refresh(const TuneArguments& arguments) {
  const SearchOptions& search = arguments.tuning.search;
  if (arguments.database.empty()) throw InputError("--refresh needs --db");
  if (arguments.source != WorkloadOptions{.json = arguments.source.json}) {
    throw InputError(
        "--refresh takes its shapes from the database; leave out --model, --workload, --problem, "
        "--training, --shard and the flags that go with them");
  }
  if (search.retune || search.exhaustive)
    throw InputError("--refresh does not search; leave out --retune and --exhaustive");
  if (arguments.budget_seconds)
    warn("--refresh times only the stale winners and their baselines, whatever the budget");
  return arguments.job.empty() ? refresh_here(arguments) : emit_refresh_job(arguments);
}

void add_tune(const Command& command) {
  auto& arguments = command.options<TuneArguments>();
  TuneOptions& tuning = arguments.tuning;
  arguments.source.declare(command);
  command.option("--device", "DEV", arguments.devices,
                 "hip:N, cuda:N, hip:all, cuda:all, sim:mi300x or sim:mi355x");
  command.option("--db", "FILE", arguments.database, "The database, which is created if it is missing");
  command.option("--pack", "FILE", arguments.pack, "Afterwards, pack the database's winners for this device");
  command.option("--budget", "SECONDS", arguments.budget_seconds,
                 "The time to aim for, compiling included (300)");
  command.flag("--refresh", arguments.refresh, "In place of a workload: retime the database's stale winners");
  command.flag("--retune", tuning.search.retune, "Search afresh, whatever has been timed or finished");
  command.flag("--exhaustive", tuning.search.exhaustive, "Time every candidate, whatever the budget");
  command.option("-j,--jobs", "N", tuning.jobs, "Compilers or simulators at a time (one for each core)");
  command.option("--timeout", "SECONDS", tuning.timeout_seconds,
                 "A kernel that twice takes longer has hung (60; simulated, 300)");
  command.option("--emit-job", "FILE", arguments.job, "Only compile, for attune-worker on another machine");
  command.option("--arch", "ARCH", arguments.arch, "With --emit-job: gfx942, gfx950 or sm_90a");
  command.action([&] {
    const bool here = arguments.job.empty();
    if (here && (arguments.devices.empty() || arguments.database.empty())) {
      throw InputError("--device and --db are required; see --help");
    }
    if (here == arguments.arch.has_value() || (!here && !arguments.devices.empty())) {
      throw InputError("--emit-job takes --arch in place of --device");
    }
    if (!arguments.pack.empty()) {
      if (!here) throw InputError("--pack needs --device, since --emit-job times nothing");
      require_harmless(arguments.pack,
                       {arguments.database, arguments.source.workload, config_file(arguments.source.model)});
    }
    require_at_least("--budget", arguments.budget_seconds, 0);
    require_at_least("--timeout", tuning.timeout_seconds, 0);
    require_at_least("--jobs", tuning.jobs, 1);
    if (arguments.refresh) return refresh(arguments);
    if (arguments.budget_seconds) tuning.search.budget_seconds = *arguments.budget_seconds;
    const Workload workload = arguments.source.read().second;
    if (workload.items().empty() && arguments.source.shard.empty()) {
      throw InputError(fmt::format("there is nothing to tune: {}", fmt::join(workload.notes, "; ")));
    }
    if (arguments.source.training && arguments.source.shard.empty() &&
        std::ranges::none_of(workload.items(), &Problem::backward, &WorkItem::problem)) {
      throw InputError(fmt::format("no shape has a backward pass: {}", fmt::join(workload.notes, "; ")));
    }
    for (const std::string& note : workload.notes) warn(note);
    return here ? tune_here(arguments, workload) : emit_job(arguments, workload);
  });
}

}  // namespace

void add_tuning_commands(const Command& root) {
  add_workload(root.subcommand("workload", "Show what would be tuned"));
  add_tune(root.subcommand("tune", "Find the fastest kernels for a model or a list of shapes"));
}

}  // namespace attune
