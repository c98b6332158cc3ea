#include "tuner/doctor/kernel_checks.h"

#include "core/contract.h"
#include "tuner/verify/check.h"
#include "tuner/verify/exact_bits.h"
#include "tuner/verify/invariance.h"
#include "tuner/verify/kernel_seed.h"
#include "tuner/verify/new_tokens.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/repeats.h"
#include "tuner/verify/utility_checks.h"

namespace attune {
namespace {

// They cross the segments of the forward contract, and the tiles and bands of the backward one.
std::array<int, 3> key_counts(const Problem& problem) {
  if (problem.backward()) return {65, 300, kShortSegmentKeys + 1};
  return {kShortSegmentKeys + 1, 3 * kShortSegmentKeys, kGroupKeys + kSegmentKeys + 1};
}

std::string random_failure(const Gpu& gpu, const Kernel& kernel, Case (*draw)(const Kernel&, uint64_t)) {
  const LoadedKernel loaded(gpu.device(), kernel);
  for (int round = 0; round < (gpu.info().simulated ? 1 : 4); ++round) {
    const Accuracy accuracy = check(gpu, loaded, draw(kernel, first_seed(kernel) + round));
    if (!accuracy.passed()) return accuracy.failure;
  }
  return "";
}

}  // namespace

std::vector<Check> checks_for(const Gpu& gpu, const Gpu* simulator, const Kernel& kernel,
                              bool with_utilities) {
  const Problem& problem = kernel.problem;
  std::vector<Check> checks = {
      {"edges", "wrong", [&] { return check_edges(gpu, {gpu.device(), kernel}).failure; }},
      {"random batches", "wrong", [&] { return random_failure(gpu, kernel, random_case); }}};
  if (kernel.takes_lists())
    checks.push_back({"ragged steps", "wrong", [&] { return random_failure(gpu, kernel, random_step); }});
  checks.push_back({"repeats", "flaky", [&] {
                      return repeat_failure(gpu, {gpu.device(), kernel}, gpu.info().simulated ? 2 : 100);
                    }});
  if (with_utilities && !problem.backward()) {
    checks.push_back({"merge", "wrong", [&] { return merge_failure(gpu, kernel); }});
    if (can_check_append(problem))
      checks.push_back({"append", "wrong", [&] { return append_failure(gpu, kernel); }});
    if (!hides_last_keys(problem))
      checks.push_back({"index check", "wrong", [&] { return index_check_failure(gpu, kernel); }});
  }
  if (simulator != nullptr && has_exact_inputs(problem)) {
    checks.push_back({kSimulatorBitsCheck, "unlike", [&, simulator] {
                        return difference_from_simulator(gpu, *simulator, kernel).value_or("");
                      }});
  }
  return checks;
}

std::optional<std::string> family_difference(const Gpu& gpu, std::span<const Kernel> family,
                                             const std::function<void()>& before_draw) {
  // A real GPU has time for more draws, and may differ from run to run.
  const int rounds = gpu.info().simulated ? 1 : 8;
  uint64_t seed = 0;
  for (int round = 0; round < rounds; ++round) {
    for (int keys : key_counts(family.front().problem)) {
      if (before_draw) before_draw();
      if (auto found = find_difference(gpu, family, keys, ++seed)) return found;
    }
  }
  return std::nullopt;
}

}  // namespace attune
