#include "tuner/packaging/packing.h"

#include <set>

#include "core/digest.h"
#include "tuner/measure/progress.h"

namespace attune {
namespace {

Recipe recipe_of(const Measurement& row) {
  return {parse_value<Arch>(row.run.arch, "arch"), parse_problem(row.problem), row.schedule};
}

std::map<Recipe, Built> build_all(const Toolchain& toolchain, const std::set<Recipe>& recipes, int jobs) {
  const std::vector<Recipe> queue(recipes.begin(), recipes.end());
  std::map<Recipe, Built> built;
  Progress progress("compiling", queue.size());
  toolchain.build(queue, jobs, [&](size_t index, Built outcome) {
    built[queue[index]] = std::move(outcome);
    progress.advance();
    return true;
  });
  return built;
}

using Targets = std::set<std::pair<Arch, Problem>>;

Targets targets_of(const Pack& pack) {
  Targets targets;
  for (const Kernel& kernel : pack.kernels) {
    Problem any_page_size = kernel.problem;
    any_page_size.page_size = kAnyPageSize;
    if (why_unsupported(kernel.arch, kernel.problem)) continue;
    targets.insert({{kernel.arch, kernel.problem}, {kernel.arch, any_page_size}});
  }
  return targets;
}

// A default that some run found wrong gives way to the template's next Schedule.
void add_defaults(Pack& pack, const Toolchain& toolchain, const Targets& targets,
                  const std::set<std::string>& condemned, int jobs) {
  std::vector<std::vector<Recipe>> wanted;
  for (const auto& [arch, problem] : targets) {
    for (const std::string& name : toolchain.templates()) {
      wanted.emplace_back();
      for (auto& schedule : toolchain.schedules(arch, problem, name))
        wanted.back().push_back({arch, problem, schedule});
    }
  }
  for (size_t rank = 0; !wanted.empty(); ++rank) {
    std::erase_if(wanted, [&](const auto& recipes) { return rank >= recipes.size(); });
    std::set<Recipe> round;
    for (const auto& recipes : wanted) round.insert(recipes[rank]);
    const std::map<Recipe, Built> built = build_all(toolchain, round, jobs);
    for (auto& recipes : wanted) {
      const std::optional<Kernel>& kernel = built.at(recipes[rank]).kernel;
      if (!kernel || condemned.contains(code_digest(*kernel))) continue;
      pack.defaults.push_back(pack.add(*kernel));
      recipes.clear();
    }
  }
}

}  // namespace

Regenerated::Regenerated(const Toolchain& toolchain, std::span<const Measurement> rows, int jobs)
    : toolchain_(toolchain) {
  std::set<Recipe> recipes;
  for (const Measurement& row : rows) {
    if (!why_unreadable(row) && !toolchain.why_illegal(recipe_of(row))) recipes.insert(recipe_of(row));
  }
  built_ = build_all(toolchain, recipes, jobs);
}

std::optional<std::string> Regenerated::why_stale(const Measurement& row) const {
  const Recipe recipe = recipe_of(row);
  if (const auto reason = toolchain_.why_illegal(recipe)) return "unknown or illegal schedule: " + *reason;
  const Built& built = built_.at(recipe);
  if (!built.kernel) return "its schedule no longer compiles: " + built.failure;
  if (code_digest(*built.kernel) == row.code_digest) return std::nullopt;
  if (row.run.compiler != toolchain_.version()) return "stale: from another compiler, " + row.run.compiler;
  return "stale: from another version of the templates or of the assembler";
}

const Kernel& Regenerated::kernel(const Measurement& row) const { return *built_.at(recipe_of(row)).kernel; }

Packed make_pack(const Database& database, const Toolchain* toolchain, const PackOptions& options) {
  const std::vector<Measurement> rows = database.decisive_rows();
  const auto other_chip = [&](const Measurement& row) {
    return options.arch && row.run.arch != to_string(*options.arch);
  };
  const auto key_of = [](const Measurement& row) {
    return row.run.arch + row.problem + row.schedule + row.code_digest;
  };
  std::map<std::string, Kernel> trusted;
  std::vector<Measurement> to_regenerate;
  for (const Measurement& row : rows) {
    if (row.status != Status::kVerified || other_chip(row) || trusted.contains(key_of(row))) continue;
    if (auto kernel = options.trust_code ? database.stored_kernel(row) : std::nullopt) {
      trusted.emplace(key_of(row), std::move(*kernel));
    } else {
      to_regenerate.push_back(row);
    }
  }
  std::optional<Regenerated> regenerated;
  if (toolchain != nullptr) regenerated.emplace(*toolchain, to_regenerate, options.jobs);

  Packed packed;
  packed.standings = find_winners(rows, [&](const Measurement& row) -> std::optional<std::string> {
    if (other_chip(row)) return "for another chip, " + row.run.arch;
    if (trusted.contains(key_of(row))) return std::nullopt;
    return regenerated ? regenerated->why_stale(row) : "its code is not stored, and there is no compiler";
  });
  if (packed.standings.winners.empty()) {
    const auto& skipped = packed.standings.skipped;
    throw InputError("the database has no winner to pack" +
                     (skipped.empty() ? "" : "; rows were skipped (" + skipped.begin()->first + ")"));
  }
  packed.pack = pack_winners(packed.standings.winners, [&](const Measurement& row) -> const Kernel& {
    const auto found = trusted.find(key_of(row));
    return found != trusted.end() ? found->second : regenerated->kernel(row);
  });
  if (toolchain != nullptr)
    add_defaults(packed.pack, *toolchain, targets_of(packed.pack), condemned_digests(rows), options.jobs);
  return packed;
}

Pack default_pack(const Toolchain& toolchain, Arch arch, std::span<const Problem> problems, int jobs) {
  Targets targets;
  for (const Problem& problem : problems) {
    if (const auto reason = why_unsupported(arch, problem)) throw InputError(*reason);
    targets.emplace(arch, problem);
  }
  Pack pack;
  add_defaults(pack, toolchain, targets, {}, jobs);
  for (const Problem& problem : problems) {
    if (std::ranges::count(pack.kernels, problem, &Kernel::problem) > 0) continue;
    throw Error("no schedule compiles for " + to_string(problem) + "; attune generate gives the reason");
  }
  return pack;
}

}  // namespace attune
