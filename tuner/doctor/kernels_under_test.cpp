#include "tuner/doctor/kernels_under_test.h"

#include <algorithm>
#include <set>

#include "tuner/measure/progress.h"

namespace attune {
namespace {

// The keys of its name that are on, with the value where that is a word.
std::set<std::string> features_of(const Problem& problem) {
  std::set<std::string> features;
  const std::string name = to_string(problem);
  for (size_t begin = 0; begin < name.size();) {
    const std::string field(first_item(std::string_view(name).substr(begin)));
    begin += field.size() + 1;
    const size_t value = field.find('=') + 1;
    if (field.substr(value) != "0")
      features.insert(std::isalpha(field[value]) ? field : field.substr(0, value));
  }
  return features;
}

// Starts from the Problem that is tested with every schedule, and then takes whichever adds the most
// features.
void add_cover(const std::vector<ProblemUnderTest>& all, std::vector<ProblemUnderTest>& cover) {
  std::set<std::string> covered;
  const auto gain = [&](const ProblemUnderTest& one) {
    return std::ranges::count_if(features_of(one.problem),
                                 [&](const std::string& feature) { return !covered.contains(feature); });
  };
  for (auto next = std::ranges::find(all, Schedules::kEvery, &ProblemUnderTest::schedules); gain(*next) > 0;
       next = std::ranges::max_element(all, {}, gain)) {
    cover.push_back({next->problem});
    covered.merge(features_of(next->problem));
  }
}

}  // namespace

std::vector<Wish> wishes_for(const Toolchain& toolchain, Arch arch,
                             std::span<const ProblemUnderTest> problems) {
  std::vector<Wish> wishes;
  int turn = 0;
  for (const auto& [problem, which] : problems) {
    ++turn;
    for (const std::string& kind : toolchain.templates(problem)) {
      std::deque<Recipe> all;
      for (const std::string& schedule : toolchain.schedules(arch, problem, kind))
        all.push_back({arch, problem, schedule});
      if (all.empty()) throw Error(to_string(problem) + " has no schedule for " + kind);
      if (which == Schedules::kAny) {
        std::ranges::rotate(all, all.begin() + turn % all.size());
        wishes.push_back({all});
        continue;
      }
      if (which == Schedules::kDefault) all.resize(1);
      for (const Recipe& variant : all)
        wishes.push_back({{variant}, which == Schedules::kEvery || variant == all.front()});
    }
  }
  return wishes;
}

void keep_wanted(std::vector<Wish>& wishes, const std::function<bool(const std::string&)>& is_wanted) {
  for (Wish& wish : wishes) {
    std::erase_if(wish.variants, [&](const Recipe& variant) {
      return !is_wanted(name_of(variant.problem, variant.schedule));
    });
  }
}

std::map<Recipe, Built> build_wishes(const Toolchain& toolchain, std::vector<Wish> wishes, int jobs) {
  const auto is_settled = [](const Wish& wish) { return wish.variants.empty(); };
  std::erase_if(wishes, is_settled);
  std::map<Recipe, Built> results;
  Progress progress("compiling", wishes.size());
  for (; !wishes.empty(); std::erase_if(wishes, is_settled)) {
    std::vector<Recipe> variants;
    variants.reserve(wishes.size());
    for (const Wish& wish : wishes) variants.push_back(wish.variants.front());
    toolchain.build(variants, jobs, [&](size_t index, Built built) {
      Wish& wish = wishes[index];
      wish.variants.pop_front();
      if (built.kernel) wish.variants.clear();
      if (!is_settled(wish)) return true;
      if (built.kernel || wish.required) results[variants[index]] = std::move(built);
      progress.advance();
      return true;
    });
  }
  return results;
}

std::vector<ProblemUnderTest> covering_problems(Arch arch) {
  std::vector<ProblemUnderTest> cover;
  add_cover(problems_under_test(arch), cover);
  add_cover(backward_problems_under_test(arch), cover);
  return cover;
}

}  // namespace attune
