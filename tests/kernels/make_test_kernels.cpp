// Usage: make-test-kernels ARCH FILE. Compiles the variants that test-kernels runs into a pack, and fails if
// one that is required does not compile or spills.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>

#include "core/file.h"
#include "core/pack.h"
#include "core/process/main_support.h"
#include "problems_under_test.h"
#include "tuner/compiler.h"

namespace attune {
namespace {

// Variants of which one is wanted: the first that compiles.
struct Wish {
  std::deque<Variant> variants;
  bool required = true;
};

std::vector<Wish> wishes_for(Arch arch) {
  std::vector<Wish> wishes;
  int turn = 0;
  for (const auto& [problem, which] : problems_under_test(arch)) {
    ++turn;
    for (Template kind : {Template::kPrefill, Template::kDecode}) {
      std::deque<Variant> all;
      for (const Schedule& schedule : candidate_schedules(arch, problem, kind))
        all.push_back({arch, problem, schedule});
      if (all.empty()) throw Error(to_string(problem) + " has no schedule for " + to_string(kind));
      if (which == Schedules::kAny) {
        std::ranges::rotate(all, all.begin() + turn % all.size());
        wishes.push_back({all});
        continue;
      }
      if (which == Schedules::kDefault) all.resize(1);
      for (const Variant& variant : all)
        wishes.push_back({{variant}, which == Schedules::kEvery || variant == all.front()});
    }
  }
  return wishes;
}

int make_pack(Arch arch, const std::filesystem::path& path) {
  std::map<Variant, Kernel> kernels;
  int failures = 0;
  for (std::vector<Wish> wishes = wishes_for(arch); !wishes.empty();) {
    std::vector<Variant> variants;
    variants.reserve(wishes.size());
    for (const Wish& wish : wishes) variants.push_back(wish.variants.front());
    compile_all(variants, usable_cores(), [&](size_t index, Compilation compilation) {
      Wish& wish = wishes[index];
      wish.variants.pop_front();
      if (compilation.kernel) {
        kernels[variants[index]] = std::move(*compilation.kernel);
        wish.variants.clear();
      } else if (wish.variants.empty() && wish.required) {
        fmt::print(stderr, "{} {}: {}\n", to_string(variants[index].problem),
                   to_string(variants[index].schedule), compilation.failure);
        ++failures;
      }
      return true;
    });
    std::erase_if(wishes, [](const Wish& wish) { return wish.variants.empty(); });
  }
  // The others are written all the same, so that they can be tested meanwhile.
  Pack pack;
  for (auto& [variant, kernel] : kernels) pack.kernels.push_back(std::move(kernel));
  std::filesystem::create_directories(path.parent_path());
  write_file(path, serialize(pack));
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace attune

int main(int argc, char** argv) try {
  if (argc != 3) throw attune::InputError("usage: make-test-kernels ARCH FILE");
  return attune::make_pack(attune::parse_value<attune::Arch>(argv[1], "the arch"),
                           std::filesystem::absolute(argv[2]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
