// The schedules that the tuner may choose, compiled as it would. By default a seeded sample of them runs, and
// with $ATTUNE_TEST_SCHEDULES=all, as scripts/sweep-schedules sets it, the whole of each space.
#include <catch2/catch.hpp>

#include <random>
#include <set>

#include "core/process/child.h"
#include "core/process/main_support.h"
#include "device_support.h"
#include "tuner/doctor/kernel_checks.h"
#include "tuner/doctor/problems_under_test.h"
#include "tuner/search/knobs.h"
#include "tuner/toolchain.h"
#include "tuner/verify/check.h"
#include "tuner/verify/invariance.h"
#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

constexpr Problem kPaged{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};

bool sweeps() { return setting("ATTUNE_TEST_SCHEDULES", "") == "all"; }

// A GPU's driver does not survive a fork, so all is compiled before the device is opened.
Arch arch_of(const std::string& device) {
  if (device.starts_with("sim:")) return device == "sim:mi300x" ? Arch::kGfx942 : Arch::kGfx950;
  return parse_value<Arch>(in_child([&] { return to_string(open_device(device)->info().arch); }), "the arch");
}

// Adds schedules in a seeded order, until every value of every knob has been `seen`, or there are `most`
// more.
void add_sample(std::vector<Recipe>& recipes, Arch arch, const Problem& problem, const std::string& kind,
                std::set<std::pair<std::string, std::string>>& seen, size_t most = SIZE_MAX) {
  std::vector<std::string> names = installed_toolchain().space(arch, problem, kind);
  std::ranges::shuffle(names, std::mt19937(recipes.size()));
  const auto news = [&](const std::string& name) {
    return std::ranges::count_if(knobs_of(name), [&](const auto& knob) { return !seen.contains(knob); });
  };
  for (; most > 0; --most) {
    const std::string next = std::ranges::max(names, {}, news);
    if (news(next) == 0) return;
    recipes.push_back({arch, problem, next});
    for (const auto& knob : knobs_of(next)) seen.insert(knob);
  }
}

std::vector<Recipe> sample_or_all(Arch arch, const Problem& problem, size_t most = SIZE_MAX) {
  std::vector<Recipe> recipes;
  for (const std::string& kind : installed_toolchain().templates(problem)) {
    std::set<std::pair<std::string, std::string>> seen;
    if (!sweeps()) add_sample(recipes, arch, problem, kind, seen, most);
    for (const std::string& name :
         sweeps() ? installed_toolchain().space(arch, problem, kind) : std::vector<std::string>{})
      recipes.push_back({arch, problem, name});
  }
  return recipes;
}

// The register estimate is rough away from the usual head sizes, and the tuner drops what then spills.
std::vector<Kernel> compiled(const std::vector<Recipe>& recipes, bool may_spill) {
  std::vector<Kernel> kernels;
  installed_toolchain().build(recipes, usable_cores(), [&](size_t index, Built built) {
    INFO(to_string(recipes[index].problem) << " " << recipes[index].schedule << ": " << built.failure);
    CHECK((built.kernel || (may_spill && built.failure.starts_with("it spills"))));
    if (built.kernel) kernels.push_back(std::move(*built.kernel));
    return true;
  });
  REQUIRE_FALSE(kernels.empty());
  return kernels;
}

// Each process takes a share of the kernels.
void expect_right_and_distinct(const std::string& device, const std::vector<Kernel>& kernels) {
  std::set<std::string> digests;
  for (const Kernel& kernel : kernels) {
    INFO(kernel.schedule);
    CHECK(digests.insert(code_digest(kernel)).second);
  }
  const size_t shares = std::min(usable_cores(), 8);
  const auto failures = [&](size_t share) {
    const Gpu gpu(device);
    std::string text;
    for (size_t index = share; index < kernels.size(); index += shares) {
      const Kernel& kernel = kernels[index];
      const std::string name = to_string(kernel.problem) + " " + kernel.schedule;
      try {
        for (const Check& check : checks_for(gpu, nullptr, kernel, /*with_utilities=*/false)) {
          if (const std::string failure = check.run(); !failure.empty())
            throw Error(check.name + ": " + failure);
        }
      } catch (const Error& error) {
        text += name + ": " + error.what() + "\n";
      }
    }
    return text;
  };
  run_in_children(shares, static_cast<int>(shares), failures, [&](size_t, const ChildResult& result) {
    CHECK(result.succeeded);
    CHECK_THAT(result.output, Catch::Equals(""));
    return true;
  });
  std::printf("%s: %zu kernels ran\n", device.c_str(), kernels.size());
}

TEST_CASE("the schedules for head size 128 on pages of 16 are right, and are different code") {
  const std::string device = GENERATE(from_range(test_devices()));
  expect_right_and_distinct(device, compiled(sample_or_all(arch_of(device), kPaged), /*may_spill=*/false));
}

TEST_CASE("the knobs are right on other problems") {
  const std::string device = GENERATE(from_range(test_devices()));
  const Arch arch = arch_of(device);
  std::vector<ProblemUnderTest> problems = problems_under_test(arch);
  std::ranges::shuffle(problems, std::mt19937(static_cast<int>(arch)));
  if (!sweeps()) problems.resize(4);
  std::vector<Recipe> recipes;
  for (const auto& [problem, schedules] : problems) {
    std::set<std::pair<std::string, std::string>> seen;
    add_sample(recipes, arch, problem, "prefill", seen, sweeps() ? 2 : 1);
    if (sweeps()) add_sample(recipes, arch, problem, "decode", seen, 1);
  }
  expect_right_and_distinct(device, compiled(recipes, /*may_spill=*/true));
}

TEST_CASE("the knobs are right on random functions, block maps and lists") {
  const std::string device = GENERATE(from_range(test_devices()));
  const Arch arch = arch_of(device);
  std::vector<Recipe> recipes;
  // The kernels under test take the first seeds.
  const int first = 1000 * (1 + static_cast<int>(arch));
  for (int seed = first; seed < first + (sweeps() ? 180 : 1); ++seed) {
    const Problem problem =
        seed % 3 == 0 ? random_sparse_problem(arch, seed)
                      : random_function_problem(arch, seed, seed % 3 == 1 ? Pass::kForward : Pass::kBackward);
    for (const std::string& kind : installed_toolchain().templates(problem)) {
      recipes.push_back({arch, problem, installed_toolchain().schedules(arch, problem, kind).front()});
      const std::vector<std::string> space = installed_toolchain().space(arch, problem, kind);
      if (const std::string& other = space[seed % space.size()]; sweeps() && other != space.front())
        recipes.push_back({arch, problem, other});
    }
  }
  expect_right_and_distinct(device, compiled(recipes, /*may_spill=*/true));
}

void expect_same_bits_as_default(const std::string& device, const std::vector<Recipe>& recipes) {
  const auto& [arch, problem, schedule] = recipes.front();
  const Kernel standard = default_kernel(installed_toolchain(), arch, problem,
                                         installed_toolchain().templates_for(problem, {}).front());
  const std::vector<Kernel> kernels = compiled(recipes, /*may_spill=*/true);
  const std::string differences = in_child([&] {
    const Gpu gpu(device);
    const Standard bits = standard_for_candidates(gpu, standard);
    std::string text;
    for (const Kernel& kernel : kernels) {
      const Accuracy accuracy = check_edges(gpu, {gpu.device(), kernel});
      const auto difference = accuracy.passed() ? candidate_difference(gpu, bits, kernel) : accuracy.failure;
      if (difference) text += kernel.schedule + ": " + *difference + "\n";
    }
    return text;
  });
  CHECK_THAT(differences, Catch::Equals(""));
  std::printf("%s: %zu kernels were compared\n", device.c_str(), kernels.size());
}

TEST_CASE("no knob changes an invariant bit") {
  const std::string device = GENERATE(from_range(test_devices()));
  Problem problem = GENERATE(
      Problem{kPaged}, Problem{.head_dim = 64, .head_dim_v = 64, .causal = true, .pass = Pass::kBackward});
  problem.numerics = Numerics::kInvariant;
  expect_same_bits_as_default(device, sample_or_all(arch_of(device), problem, problem.backward() ? 1 : 2));
}

TEST_CASE("invariant MLA has the same bits whether its latent is staged once or twice") {
  const std::string device = GENERATE(from_range(test_devices()));
  const Arch arch = arch_of(device);
  const Problem problem =
      parse_problem("head_dim=576,head_dim_v=512,v_in_k=1,kv=paged,page_size=16,causal=1,numerics=invariant");
  const std::vector<std::string> ranked = installed_toolchain().schedules(arch, problem, "prefill");
  std::vector<Recipe> recipes;
  for (const bool lags : {false, true}) {
    const auto first = std::ranges::find(
        ranked, !lags, [](const std::string& name) { return knobs_of(name).contains("lags"); });
    REQUIRE(first != ranked.end());
    recipes.push_back({arch, problem, *first});
  }
  expect_same_bits_as_default(device, recipes);
}

}  // namespace
}  // namespace attune
