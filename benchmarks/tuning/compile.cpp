// The time to compile each candidate of a paged, causal Problem with head size 128, one at a time and from an
// empty cache. On AMD it also gives the share of that which the check of wait states takes.
//
//     bench-compile FOLDER

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <set>

#include "core/process/main_support.h"
#include "generator/amd_hazards.h"
#include "tuner/measure/stopwatch.h"
#include "tuner/toolchain.h"

namespace attune {
namespace {

// Of the compilers, which are child processes. Unlike the clock's time, it hardly grows on a busy machine.
double processor_seconds() {
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec +
         (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

// Does the compiler's check again, for those entry points that no earlier variant has left in the cache.
double check_seconds(const Kernel& kernel, std::set<std::string>& compiled) {
  const std::clock_t start = std::clock();
  for (const auto& [role, entry] : kernel.entries) {
    if (compiled.insert(entry.code.digest()).second) require_wait_states(kernel.arch, entry.code.bytes());
  }
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

int benchmark(std::span<char*> words) {
  if (words.size() != 2) throw InputError("usage: bench-compile FOLDER");
  const std::filesystem::path cache = words[1];
  if (!std::filesystem::create_directories(cache)) throw InputError(cache.string() + " exists already");
  setenv("ATTUNE_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  const Toolchain& toolchain = installed_toolchain();
  const Problem problem{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    std::vector<double> seconds, busy_seconds, check_shares;
    std::set<std::string> compiled;
    for (const std::string& name : toolchain.templates(problem)) {
      for (const std::string& schedule : toolchain.schedules(arch, problem, name)) {
        const Recipe recipe{arch, problem, schedule};
        const double busy_before = processor_seconds();
        const Stopwatch clock;
        const std::optional<Kernel> kernel = build_one(toolchain, recipe).kernel;
        seconds.push_back(clock.seconds());
        busy_seconds.push_back(processor_seconds() - busy_before);
        if (kernel && is_amd(arch))
          check_shares.push_back(check_seconds(*kernel, compiled) / busy_seconds.back());
      }
    }
    std::ranges::sort(seconds);
    std::ranges::sort(busy_seconds);
    std::printf(
        "%s: %zu variants, %.2f s at the median and %.2f s at most; %.2f s of processor time at the median\n",
        to_string(arch).c_str(), seconds.size(), seconds[seconds.size() / 2], seconds.back(),
        busy_seconds[seconds.size() / 2]);
    if (check_shares.empty()) continue;
    std::ranges::sort(check_shares);
    std::printf("  the check of wait states takes %.1f%% of that at the median, and %.1f%% at most\n",
                100 * check_shares[check_shares.size() / 2], 100 * check_shares.back());
  }
  std::filesystem::remove_all(cache);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-compile", [&] { return attune::benchmark({words, words + count}); });
}
