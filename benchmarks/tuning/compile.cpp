// The time to compile each candidate of a paged, causal Problem with head size 128, one at a time and from an
// empty cache.
//
//     bench-compile FOLDER

#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/process/main_support.h"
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

int benchmark(std::span<char*> words) {
  if (words.size() != 2) throw InputError("usage: bench-compile FOLDER");
  const std::filesystem::path cache = words[1];
  if (!std::filesystem::create_directories(cache)) throw InputError(cache.string() + " exists already");
  setenv("ATTUNE_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
  const Toolchain& toolchain = installed_toolchain();
  const Problem problem{.kv = KvStorage::kPaged, .page_size = 16, .causal = true};
  for (Arch arch : {Arch::kGfx942, Arch::kGfx950, Arch::kSm90a}) {
    std::vector<double> seconds, busy_seconds;
    for (const std::string& name : toolchain.templates(problem)) {
      for (const std::string& schedule : toolchain.schedules(arch, problem, name)) {
        const Recipe recipe{arch, problem, schedule};
        const double busy_before = processor_seconds();
        const Stopwatch clock;
        toolchain.build({&recipe, 1}, 1, [](size_t, const Built&) { return true; });
        seconds.push_back(clock.seconds());
        busy_seconds.push_back(processor_seconds() - busy_before);
      }
    }
    std::ranges::sort(seconds);
    std::ranges::sort(busy_seconds);
    std::printf(
        "%s: %zu variants, %.2f s at the median and %.2f s at most; %.2f s of processor time at the median\n",
        to_string(arch).c_str(), seconds.size(), seconds[seconds.size() / 2], seconds.back(),
        busy_seconds[seconds.size() / 2]);
  }
  std::filesystem::remove_all(cache);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-compile", [&] { return attune::benchmark({words, words + count}); });
}
