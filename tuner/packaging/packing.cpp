#include "tuner/packaging/packing.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/scratch_limit.h"
#include "tuner/defaults.h"
#include "tuner/workload/training.h"

namespace attune {
namespace {

using Targets = std::set<std::pair<Arch, Problem>>;

// Rows for a chip or a Problem that this version does not know are left out.
Targets targets_of(const Review& review) {
  Targets targets;
  for (const auto& [arch_name, problem_name] : chips_and_problems(review.rows())) {
    try {
      const auto arch = parse_value<Arch>(arch_name, "arch");
      Problem problem = parse_problem(problem_name);
      if (arch != review.options().arch.value_or(arch) || why_unsupported(arch, problem)) continue;
      targets.emplace(arch, problem);
      if (!problem.lists_pages()) problem.page_size = kAnyPageSize;
      targets.emplace(arch, problem);
    } catch (const InputError&) {
      continue;
    }
  }
  return targets;
}

void add_training_targets(Targets& targets, std::vector<std::string>& notes) {
  Targets trained;
  for (const auto& [arch, problem] : targets) trained.emplace(arch, trained_problem(problem));
  for (const auto& [arch, problem] : trained) {
    if (const auto reason = why_no_backward(problem)) {
      notes.push_back(
          fmt::format("--training leaves out {} {}: {}", to_string(arch), to_string(problem), *reason));
    } else {
      targets.insert({{arch, problem}, {arch, with_pass(problem, Pass::kBackward)}});
    }
  }
}

// A default that does not compile, or that may be wrong, gives way to the next Schedule of its list.
void add_defaults(Packed& packed, const Toolchain& toolchain, const Targets& targets,
                  const Verdicts& verdicts, int jobs) {
  std::vector<std::vector<Recipe>> wanted;
  for (const auto& [arch, problem] : targets) {
    for (const std::string& name : toolchain.templates(problem))
      std::ranges::move(ways_to_defaults(toolchain, arch, problem, name), std::back_inserter(wanted));
  }
  const auto is_sound = [&](const Kernel& kernel) {
    if (!verdicts.condemned(kernel) && !verdicts.suspect(kernel)) return true;
    packed.notes.push_back(fmt::format("{} is not a default for {} {}: it failed in an earlier run",
                                       kernel.schedule, to_string(kernel.arch), to_string(kernel.problem)));
    return false;
  };
  for (const std::optional<Kernel>& kernel : build_first(toolchain, wanted, jobs, is_sound)) {
    if (!kernel) continue;
    const int index = packed.pack.add(*kernel);
    if (std::ranges::count(packed.pack.defaults, index) == 0) packed.pack.defaults.push_back(index);
  }
}

void note_scratch(Packed& packed) {
  for (const Kernel& kernel : packed.pack.kernels) {
    const auto warning = scratch_warning(kernel, most_compute_units(kernel.arch));
    if (warning && std::ranges::count(packed.notes, *warning) == 0) packed.notes.push_back(*warning);
  }
}

}  // namespace

void require_current(const Review& review) {
  if (review.stale().empty()) return;
  const Measurement& first = review.stale().front().row;
  throw InputError(
      fmt::format("--strict refuses stale winners: {}; the first is for {} at {}. Run {} for each "
                  "kind of device, or leave out --strict to carry them over{}",
                  count_by_device(review.stale()), first.problem, first.shape, kRefreshCommand,
                  review.refusals().empty() ? "" : "; " + *review.refusals().begin()));
}

Packed make_pack(const Review& review, const Toolchain* toolchain, bool training) {
  Packed packed{pack_winners(review.standings().winners,
                             [&](const Measurement& row) -> const Kernel& { return *review.kernel(row); })};
  if (toolchain != nullptr) {
    Targets targets = targets_of(review);
    if (training) add_training_targets(targets, packed.notes);
    add_defaults(packed, *toolchain, targets, review.verdicts(), review.options().jobs);
  }
  if (packed.pack.kernels.empty()) {
    const auto& skipped = review.standings().skipped;
    throw InputError("the database has no winner to pack" +
                     (skipped.empty() ? "" : "; rows were skipped (" + skipped.begin()->first + ")"));
  }
  note_scratch(packed);
  return packed;
}

Pack default_pack(const Toolchain& toolchain, Arch arch, std::span<const Problem> problems, int jobs) {
  Targets targets;
  for (const Problem& problem : problems) {
    if (const auto reason = why_unsupported(arch, problem)) throw InputError(*reason);
    targets.emplace(arch, problem);
  }
  Packed packed;
  add_defaults(packed, toolchain, targets, {}, jobs);
  for (const Problem& problem : problems) {
    if (std::ranges::count(packed.pack.kernels, problem, &Kernel::problem) > 0) continue;
    throw Error("no schedule compiles for " + to_string(problem) + "; attune generate gives the reason");
  }
  note_scratch(packed);
  for (const std::string& note : packed.notes) fmt::print(stderr, "attune: note: {}\n", note);
  return packed.pack;
}

}  // namespace attune
