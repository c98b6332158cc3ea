#include "tuner/defaults.h"

#include <algorithm>
#include <map>

#include "core/scratch_limit.h"
#include "runtime/launch_cost.h"
#include "runtime/selection.h"

namespace attune {

std::vector<std::vector<Recipe>> ways_to_defaults(const Toolchain& toolchain, Arch arch,
                                                  const Problem& problem, const std::string& template_name) {
  std::vector<Recipe> ranked;
  for (const std::string& schedule : toolchain.schedules(arch, problem, template_name))
    ranked.push_back({arch, problem, schedule});
  std::vector<std::vector<Recipe>> ways = {ranked};
  if (ranked.empty() || template_name != "prefill" || !has_launch_cost(problem)) return ways;
  std::map<int, std::vector<Recipe>, std::greater<>> by_rows;
  for (const Recipe& recipe : ranked)
    by_rows[toolchain.describe(recipe).rows_per_workgroup].push_back(recipe);
  for (const auto& [rows, recipes] : by_rows) {
    if (rows < toolchain.describe(ranked.front()).rows_per_workgroup) ways.push_back(recipes);
  }
  return ways;
}

std::vector<Recipe> ranked_recipes(const Toolchain& toolchain, Arch arch, const Problem& problem,
                                   const Shape& shape) {
  std::multimap<size_t, Recipe> by_rank;
  Pack untuned;
  for (const std::string& name : toolchain.templates_for(problem, shape)) {
    const std::vector<std::vector<Recipe>> ways = ways_to_defaults(toolchain, arch, problem, name);
    for (size_t rank = 0; const Recipe& recipe : ways.front()) by_rank.emplace(rank++, recipe);
    for (const std::vector<Recipe>& way : ways) {
      if (!way.empty()) untuned.defaults.push_back(untuned.add(toolchain.describe(way.front())));
    }
  }
  std::vector<Recipe> recipes;
  recipes.reserve(by_rank.size());
  for (const auto& [rank, recipe] : by_rank) recipes.push_back(recipe);
  if (const std::optional<Selection> selection =
          select(untuned, arch, most_compute_units(arch), problem, shape)) {
    const auto first = std::ranges::find(recipes, selection->kernel->schedule, &Recipe::schedule);
    std::rotate(recipes.begin(), first, first + 1);
  }
  return recipes;
}

}  // namespace attune
