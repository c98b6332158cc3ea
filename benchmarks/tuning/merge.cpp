// Merges ten databases of 100,000 distinct rows each, and reports the time, the peak memory and the file's
// size.
//
//     bench-merge FOLDER

#include <sys/resource.h>

#include <cstdio>
#include <random>

#include "core/digest.h"
#include "core/process/child.h"
#include "core/process/main_support.h"
#include "db/sharing.h"
#include "tuner/measure/stopwatch.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

constexpr int kDatabases = 10;
constexpr int kRuns = 10, kShapes = 200, kCandidates = 50;

// Rows like a tuner's: each run times the same candidates on the same shapes, with its own noise.
void fill(const fs::path& path, int node) {
  std::mt19937 random(node);
  std::uniform_real_distribution<double> noise(1, 2);
  Database::writer(path).write([&](DatabaseWriter& writer) {
    for (int run = 0; run < kRuns; ++run) {
      Measurement row{
          .run = {new_run_id(), "gfx942", 304, "a made-up device", "no driver", "no compiler"},
          .problem = to_string(Problem{.kv = KvStorage::kPaged, .page_size = 16 << run, .causal = true}),
          .samples = 9};
      for (int index = 0; index < kShapes * kCandidates; ++index) {
        const int shape = index / kCandidates, candidate = index % kCandidates;
        row.shape = to_string(Shape{1 + shape % 20, 32, 8, 1, 1024 * (1 + node + shape / 20)});
        row.schedule = "template=decode,waves=4,rows_per_wave=16,keys_per_block=128,matrix_rows=16,stages=" +
                       std::to_string(1 + candidate / 5);
        row.code_digest = digest(row.problem + row.schedule);
        row.splits = 1 << candidate % 5;
        row.status = candidate == 7 ? Status::kVerified : Status::kTimed;
        row.baseline = candidate == 0;
        row.median_us = 20 * noise(random);
        row.spread = noise(random) / 100;
        writer.add(row);
      }
    }
  });
}

int benchmark(std::span<char*> words) {
  if (words.size() != 2) throw InputError("usage: bench-merge FOLDER");
  const fs::path folder = words[1];
  if (!fs::create_directories(folder)) throw InputError(folder.string() + " exists already");
  std::vector<fs::path> inputs;
  for (int node = 0; node < kDatabases; ++node) {
    inputs.push_back(folder / (std::to_string(node) + ".db"));
    // In a child, so that this process's peak memory is the merge's.
    in_child([&] {
      fill(inputs.back(), node);
      return "";
    });
  }
  const Stopwatch clock;
  const Addition addition = merge(folder / "merged.db", inputs);
  const double seconds = clock.seconds();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("merged %ld rows in %.1f s, with %.0f MB of memory at the peak, into a file of %.0f MB\n",
              addition.total_rows, seconds, usage.ru_maxrss * 1024 / 1e6,
              fs::file_size(folder / "merged.db") / 1e6);
  fs::remove_all(folder);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-merge", [&] { return attune::benchmark({words, words + count}); });
}
