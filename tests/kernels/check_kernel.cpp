// Checks a few kernels against the reference, without building the packs of all the kernels under test.
//
//     check-kernel DEVICE PROBLEM...             compiles and checks
//     check-kernel ARCH PROBLEM... --write PACK  only compiles
//     check-kernel DEVICE --read PACK            only checks, and needs no compiler
//
// A PROBLEM is a name, or functions:SEEDS, gradients:SEEDS or lists:SEEDS for random ones, with a seed or
// a range such as 0-19.
//
//     --schedule NAME  this Schedule, and not each template's default
//     --all 1          every template's candidates
//     --only REGEX     the kernels whose Problem and Schedule match
//     --rounds N       random batches and steps after the edge cases (3)
//     --case N         only the case that a failure names
#include <fmt/format.h>

#include <map>
#include <regex>

#include "core/file.h"
#include "core/pack.h"
#include "core/process/main_support.h"
#include "tuner/doctor/kernel_checks.h"
#include "tuner/doctor/kernels_under_test.h"
#include "tuner/measure/measurer.h"
#include "tuner/verify/check.h"
#include "tuner/verify/invariance.h"
#include "tuner/verify/random_cases.h"

namespace attune {
namespace {

struct Request {
  explicit Request(std::span<char*> arguments) {
    for (size_t at = 0; at < arguments.size(); ++at) {
      const std::string word = arguments[at];
      if (!word.starts_with("--")) {
        words.push_back(word);
      } else if (options.contains(word) && ++at < arguments.size()) {
        options[word] = arguments[at];
      } else {
        throw InputError("the option " + word + " is unknown, or has no value");
      }
    }
    if (words.empty() || (words.size() == 1) == options["--read"].empty())
      throw InputError(
          "usage: check-kernel DEVICE PROBLEM... | ARCH PROBLEM... --write PACK | DEVICE --read PACK");
  }

  int number(const std::string& option) const { return parse_value<int>(options.at(option), option); }
  bool wants(const std::string& name) const {
    return std::regex_search(name, std::regex(options.at("--only")));
  }

  std::vector<std::string> words;
  std::map<std::string, std::string> options = {{"--write", ""}, {"--read", ""}, {"--schedule", ""},
                                                {"--all", "0"},  {"--only", ""}, {"--rounds", "3"},
                                                {"--case", "-1"}};
};

std::vector<Problem> problems_named(const std::string& word, Arch arch) {
  std::smatch parts;
  if (!std::regex_match(word, parts, std::regex("(functions|gradients|lists):([0-9]+)(-([0-9]+))?")))
    return {parse_problem(word)};
  std::vector<Problem> problems;
  for (int seed = std::stoi(parts[2]); seed <= std::stoi(parts[parts[4].matched ? 4 : 2]); ++seed) {
    const Pass pass = parts[1] == "gradients" ? Pass::kBackward : Pass::kForward;
    problems.push_back(parts[1] == "lists" ? random_sparse_problem(arch, seed)
                                           : random_function_problem(arch, seed, pass));
  }
  return problems;
}

// Counts those that must compile and do not.
std::vector<Kernel> compile(const Request& request, Arch arch, int& failures) {
  const std::string& schedule = request.options.at("--schedule");
  std::vector<ProblemUnderTest> problems;
  std::vector<Wish> wishes;
  for (const std::string& word : std::span(request.words).subspan(1)) {
    for (const Problem& problem : problems_named(word, arch)) {
      problems.push_back({problem, request.number("--all") != 0 ? Schedules::kUsable : Schedules::kDefault});
      wishes.push_back({{{arch, problem, schedule}}});
    }
  }
  if (schedule.empty()) wishes = wishes_for(installed_toolchain(), arch, problems);
  keep_wanted(wishes, [&](const std::string& name) { return request.wants(name); });
  std::vector<Kernel> kernels;
  for (auto& [recipe, built] : build_wishes(installed_toolchain(), wishes, usable_cores())) {
    if (built.kernel) {
      kernels.push_back(std::move(*built.kernel));
    } else {
      fmt::print("UNCOMPILED '{}' --schedule {}\n  {}\n", to_string(recipe.problem), recipe.schedule,
                 built.failure);
      ++failures;
    }
  }
  return kernels;
}

// The first case that fails, or nothing.
std::string failure_of(const Request& request, const Gpu& gpu, const Kernel& kernel) {
  std::vector<Case> cases = edge_cases(kernel);
  const int only = request.number("--case");
  for (int round = 0; round < std::max(request.number("--rounds"), only + 1); ++round) {
    cases.push_back(random_case(kernel, first_seed(kernel) + round));
    if (kernel.takes_lists()) cases.push_back(random_step(kernel, first_seed(kernel) + round));
  }
  const LoadedKernel loaded(gpu.device(), kernel);
  for (int index = 0; index < std::ssize(cases); ++index) {
    if (only >= 0 && index != only) continue;
    std::string failure;
    try {
      failure = check(gpu, loaded, cases[index]).failure;
    } catch (const Error& error) {
      failure = error.what();
    }
    if (!failure.empty()) return fmt::format(" --case {}\n  {}", index, failure);
  }
  return "";
}

int check_kernels(const Request& request) {
  const std::string &target = request.words[0], &input = request.options.at("--read"),
                    &output = request.options.at("--write");
  const auto arch = parse_value<Arch>(output.empty() ? probe_device(target).arch : target, "the arch");
  int failures = 0;
  const Pack pack =
      input.empty() ? Pack{.kernels = compile(request, arch, failures)} : parse_pack(read_file(input));
  if (!output.empty()) {
    write_file(output, serialize(pack));
    return failures == 0 ? 0 : 1;
  }
  // A GPU's driver does not survive the compiler's forks, so the device is opened last.
  const Gpu gpu(target);
  std::map<Problem, std::vector<Kernel>> families;
  int checked = 0;
  for (const Kernel& kernel : pack.kernels) {
    if (kernel.arch != gpu.info().arch || !request.wants(name_of(kernel))) continue;
    const std::string failure = failure_of(request, gpu, kernel);
    fmt::print("{} '{}' --schedule {}{}\n", failure.empty() ? "ok" : "WRONG", to_string(kernel.problem),
               kernel.schedule, failure);
    std::fflush(stdout);
    ++checked;
    failures += failure.empty() ? 0 : 1;
    if (failure.empty() && kernel.problem.invariant())
      families[arithmetic_of(kernel.problem)].push_back(kernel);
  }
  for (const auto& [arithmetic, family] : families) {
    const std::optional<std::string> difference = family_difference(gpu, family, nullptr);
    fmt::print("{} {}\n", difference ? "DIFFERS" : "same bits", difference.value_or(to_string(arithmetic)));
    failures += difference ? 1 : 0;
  }
  fmt::print("{} kernels checked on {}, {} failures\n", checked, gpu.info().model, failures);
  return failures == 0 && checked > 0 ? 0 : 1;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("check-kernel", [&] {
    return attune::check_kernels(attune::Request(std::span(words, count).subspan(1)));
  });
}
