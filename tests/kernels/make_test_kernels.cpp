// Usage: make-test-kernels [--gradients] ARCH FILE [REGEX]
//
// Compiles the variants that test-kernels or test-gradients runs into a pack, and fails if one that is
// required does not compile or spills. REGEX keeps only those whose Problem and Schedule match, like
// $ATTUNE_TEST_KERNELS.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <regex>

#include "core/file.h"
#include "core/pack.h"
#include "core/process/main_support.h"
#include "problems_under_test.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

// Variants of which one is wanted: the first that compiles.
struct Wish {
  std::deque<Recipe> variants;
  bool required = true;
};

std::vector<Wish> wishes_for(Arch arch, Pass pass) {
  const Toolchain& toolchain = installed_toolchain();
  std::vector<Wish> wishes;
  int turn = 0;
  for (const auto& [problem, which] :
       pass == Pass::kBackward ? backward_problems_under_test(arch) : problems_under_test(arch)) {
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

void keep_matching(std::vector<Wish>& wishes, const std::regex& chosen) {
  for (Wish& wish : wishes) {
    std::erase_if(wish.variants, [&](const Recipe& variant) {
      return !std::regex_search(to_string(variant.problem) + " " + variant.schedule, chosen);
    });
  }
}

int make_pack(std::vector<Wish> wishes, const std::filesystem::path& path) {
  std::map<Recipe, Kernel> kernels;
  int failures = 0;
  while (true) {
    std::erase_if(wishes, [](const Wish& wish) { return wish.variants.empty(); });
    if (wishes.empty()) break;
    std::vector<Recipe> variants;
    variants.reserve(wishes.size());
    for (const Wish& wish : wishes) variants.push_back(wish.variants.front());
    installed_toolchain().build(variants, usable_cores(), [&](size_t index, Built built) {
      Wish& wish = wishes[index];
      wish.variants.pop_front();
      if (built.kernel) {
        kernels[variants[index]] = std::move(*built.kernel);
        wish.variants.clear();
      } else if (wish.variants.empty() && wish.required) {
        fmt::print(stderr, "{} {}: {}\n", to_string(variants[index].problem), variants[index].schedule,
                   built.failure);
        ++failures;
      }
      return true;
    });
  }
  // The others are written all the same, so that they can be tested meanwhile.
  Pack pack;
  for (auto& [variant, kernel] : kernels) pack.kernels.push_back(std::move(kernel));
  std::filesystem::create_directories(path.parent_path());
  write_file(path, serialize(pack));
  return failures == 0 ? 0 : 1;
}

int run(std::vector<std::string> words) {
  const Pass pass = std::erase(words, "--gradients") > 0 ? Pass::kBackward : Pass::kForward;
  if (words.size() != 2 && words.size() != 3)
    throw InputError("usage: make-test-kernels [--gradients] ARCH FILE [REGEX]");
  std::vector<Wish> wishes = wishes_for(parse_value<Arch>(words[0], "the arch"), pass);
  if (words.size() == 3) keep_matching(wishes, std::regex(words[2]));
  return make_pack(std::move(wishes), std::filesystem::absolute(words[1]));
}

}  // namespace
}  // namespace attune

int main(int argc, char** argv) try {
  return attune::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
