#include "tuner/tune.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "core/scratch_limit.h"
#include "tuner/defaults.h"
#include "tuner/job_outline.h"
#include "tuner/measure/progress.h"

namespace attune {
namespace {

// The checks and failures for the items' Problems, and their winners, whether stale or not.
std::vector<Measurement> history_of(std::vector<Measurement> rows, std::span<const WorkItem> items,
                                    Arch arch) {
  std::set<std::string> problems;
  for (const WorkItem& item : items) problems.insert(to_string(item.problem));
  std::erase_if(
      rows, [&](auto& row) { return row.run.arch != to_string(arch) || !problems.contains(row.problem); });

  std::vector<Measurement> history;
  std::set<std::tuple<std::string, Status, Source>> seen;
  for (const Measurement& row : rows) {
    const bool settles = row.status == Status::kChecked || condemns(row.status);
    if (settles && seen.emplace(row.code_digest, row.status, row.run.source).second) history.push_back(row);
  }
  // Each kind of device keeps its own winner, so that its tuning counts as done whichever wins overall.
  std::map<std::tuple<std::string, Source>, std::vector<Measurement>> by_kind;
  for (const Measurement& row : rows) by_kind[{row.run.model, row.run.source}].push_back(row);
  for (const auto& [kind, own_rows] : by_kind) {
    for (const Winner& winner : find_winners(own_rows).winners) {
      TimingNote note = timing_note(history.emplace_back(winner.row));
      note.search = winner.search;
      history.back().detail = to_string(note);
    }
  }
  return history;
}

// Each item's Problem and Shape, as a row spells them.
std::set<std::pair<std::string, std::string>> stored_names(const Workload& workload) {
  std::set<std::pair<std::string, std::string>> names;
  for (const WorkItem& item : workload.items()) names.emplace(to_string(item.problem), to_string(item.shape));
  return names;
}

// Those from which the workload's searches can go on.
void add_timed_rows(const Database& database, const Workload& workload, Job& job) {
  const auto wanted = stored_names(workload);
  const std::string arch = to_string(job.arch);
  database.for_each([&](const Measurement& row) {
    if (row.status == Status::kTimed && row.run.arch == arch && wanted.contains({row.problem, row.shape}) &&
        timing_note(row).over_baseline > 0)
      job.history.push_back(row);
  });
}

int add_kernel(Job& job, const Kernel& kernel) {
  const int index = std::ranges::find(job.kernels, kernel) - job.kernels.begin();
  if (index == std::ssize(job.kernels)) job.kernels.push_back(kernel);
  return index;
}

// It is the same whatever the workload, so that the shards of a job and later jobs all meet one standard.
void add_contract_defaults(const Toolchain& toolchain, Job& job) {
  std::map<Problem, int> standards;
  for (Task& task : job.tasks) {
    if (!task.problem.invariant()) continue;
    const auto [standard, is_new] = standards.try_emplace(task.problem);
    if (is_new) {
      const std::string name = toolchain.templates_for(task.problem, Shape{}).front();
      standard->second = add_kernel(job, default_kernel(toolchain, job.arch, task.problem, name));
    }
    task.contract_default = standard->second;
  }
}

void warn_of_scratch(const Job& job, int compute_units) {
  std::set<std::string> warned;
  for (const Task& task : job.tasks) {
    if (task.kernels.empty()) continue;
    const auto warning = scratch_warning(job.kernels[task.kernels.front()], compute_units);
    if (warning && warned.insert(*warning).second) fmt::print(stderr, "attune: note: {}\n", *warning);
  }
}

JobOutline outline_job(const Toolchain& toolchain, const Workload& workload, Arch arch,
                       const Database* database, const SearchOptions& options) {
  Job job{.arch = arch, .compiler = toolchain.version(), .options = options};
  if (database != nullptr) job.history = history_of(database->decisive_rows(), workload.items(), arch);
  if (database != nullptr && !options.retune) add_timed_rows(*database, workload, job);
  return {toolchain, std::move(job), workload.items()};
}

// Every rerun meets the same failures to compile, and should not add them again.
Store store_into(Database& database) {
  const auto key = [](const Measurement& row) {
    return std::tuple(row.run.arch, row.run.compiler, row.problem, row.schedule, row.detail);
  };
  std::set<decltype(key({}))> uncompiled;
  for (const Measurement& row : database.decisive_rows()) {
    if (row.status == Status::kUncompiled) uncompiled.insert(key(row));
  }
  return [&database, key, uncompiled](std::span<const Measurement> rows, const Job& job) {
    database.write([&](DatabaseWriter& writer) {
      for (const Measurement& row : rows) {
        if (row.status != Status::kUncompiled || !uncompiled.contains(key(row))) writer.add(row);
        if (row.status == Status::kVerified)
          writer.add(*std::ranges::find(job.kernels, row.code_digest, code_digest));
      }
    });
  };
}

}  // namespace

void require_supported(Arch arch, const Workload& workload) {
  for (const WorkItem& item : workload.items()) {
    if (const auto reason = why_unsupported(arch, item.problem)) {
      throw InputError("cannot tune " + to_string(item.problem) + ": " + *reason);
    }
  }
}

Job make_job(const Toolchain& toolchain, const Workload& workload, Arch arch, const Database* database,
             const TuneOptions& options) {
  JobOutline outline = outline_job(toolchain, workload, arch, database, options.search);
  outline.compile_for(
      options.search.exhaustive ? std::numeric_limits<double>::infinity() : options.search.budget_seconds,
      options.jobs);
  Job job = outline.job();
  add_contract_defaults(toolchain, job);
  warn_of_scratch(job, most_compute_units(arch));
  return job;
}

JobSummary tune(const Toolchain& toolchain, const Workload& workload, const Devices& devices,
                Database& database, const TuneOptions& options) {
  const Stopwatch clock;
  JobOutline outline = outline_job(toolchain, workload, parse_value<Arch>(devices.kind.arch, "arch"),
                                   &database, options.search);
  outline.compile_essentials(options.jobs);
  Job job = outline.job();
  add_contract_defaults(toolchain, job);
  warn_of_scratch(job, devices.kind.compute_units);
  const Store store = store_into(database);
  Run run = devices.kind;
  run.compiler = job.compiler;
  store(outline.failures(run), job);
  job.options.budget_seconds = std::max(0.0, job.options.budget_seconds - clock.seconds());
  const auto build = [&](const Kernel& kernel) {
    return build_one(toolchain, {kernel.arch, kernel.problem, kernel.schedule});
  };
  return run_job(job, devices, options.timeout_seconds, store, {options.jobs, build});
}

bool can_refresh(const Run& device, const StaleWinner& winner) {
  const Run& run = winner.row.run;
  return run.arch == device.arch && run.compute_units == device.compute_units && run.source <= device.source;
}

Job make_refresh_job(const Toolchain& toolchain, const Review& review, std::span<const StaleWinner> winners,
                     Arch arch) {
  std::map<Contest, const Measurement*> packed;
  for (const Winner& winner : review.standings().winners) packed[contest_of(winner.row)] = &winner.row;
  // Chips with different numbers of compute units share an item.
  std::map<std::pair<Problem, Shape>, std::vector<const Measurement*>> to_retime;
  for (const StaleWinner& winner : winners) {
    const Measurement& row = winner.row;
    to_retime[{parse_problem(row.problem), parse_shape(row.shape)}].push_back(
        review.kernel(row) != nullptr ? &row : packed[contest_of(row)]);
  }
  std::vector<WorkItem> items;
  for (auto& [key, rows] : to_retime) {
    std::erase(rows, nullptr);
    const auto& [problem, shape] = key;
    if (const auto reason = why_past_limits(problem, shape))
      throw InputError("cannot retime " + to_string(shape) + ": " + *reason);
    items.push_back({problem, shape});
  }

  // With no budget, the search times only the baseline and the winner that the history names.
  Job job{.arch = arch,
          .compiler = toolchain.version(),
          .options = {.budget_seconds = 0},
          .history = history_of(review.rows(), items, arch)};
  std::erase_if(job.history, [](const Measurement& row) { return row.status == Status::kVerified; });
  std::vector<std::vector<Recipe>> baselines;
  baselines.reserve(items.size());
  for (const WorkItem& item : items)
    baselines.push_back(ranked_recipes(toolchain, arch, item.problem, item.shape));
  const auto defaults = build_first(toolchain, baselines, review.options().jobs, [&](const Kernel& kernel) {
    return !review.verdicts().condemned(kernel);
  });
  for (size_t index = 0; index < items.size(); ++index) {
    Task& task = job.tasks.emplace_back(Task{items[index].problem, items[index].shape});
    if (defaults[index]) task.kernels.push_back(add_kernel(job, *defaults[index]));
    for (const Measurement* row : to_retime.at({task.problem, task.shape})) {
      const int kernel = add_kernel(job, *review.kernel(*row));
      if (std::ranges::count(task.kernels, kernel) == 0) task.kernels.push_back(kernel);
      job.history.push_back(*row);
      // The stored name may leave out keys that the kernel's spells out.
      job.history.back().schedule = job.kernels[kernel].schedule;
    }
    task.ranked = static_cast<int>(task.kernels.size());
    keep_within_scratch_limit(job, task);
  }
  add_contract_defaults(toolchain, job);
  return job;
}

JobSummary run_into(Database& database, const Job& job, const Devices& devices, double timeout_seconds) {
  warn_of_scratch(job, devices.kind.compute_units);
  return run_job(job, devices, timeout_seconds, store_into(database));
}

Standings standings_for(const Database& database, const Workload& workload, const Run& device) {
  const auto wanted = stored_names(workload);
  std::vector<Measurement> rows = database.decisive_rows();
  std::erase_if(
      rows, [&](auto& row) { return has_time(row.status) && !wanted.contains({row.problem, row.shape}); });
  return find_winners(rows, [&](const Measurement& row) -> std::optional<std::string> {
    if (row.run.arch != device.arch) return "for another chip, " + row.run.arch;
    if (row.run.compute_units == device.compute_units) return std::nullopt;
    return "for a " + row.run.arch + " with " + std::to_string(row.run.compute_units) +
           " compute units, and used only as hints";
  });
}

}  // namespace attune
