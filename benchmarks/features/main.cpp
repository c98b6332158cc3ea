// Times the winners of packs afresh, with no PyTorch and no compiler, on a GPU or on the simulator.
//
//     bench-features DEVICE PACK...
//
// Winners that differ only by invariant numerics or by fp8 are timed in turns, and set against the fast
// 16-bit one. Where a later pack has a winner for the same Problem and Shape as an earlier one, such as an
// earlier release's, it is set against that. A backward winner's time is that of all its launches.

#include <cstdio>
#include <deque>
#include <map>

#include "../ratios.h"
#include "core/file.h"
#include "core/pack.h"
#include "core/process/main_support.h"
#include "core/work_list.h"
#include "tuner/measure/bench.h"
#include "tuner/search/trials.h"

namespace attune {
namespace {

constexpr int kRounds = 15;
// Qwen3-8B in decode on one of four GPUs.
constexpr Shape kRolloutShape{.batch = 8, .heads_q = 8, .heads_kv = 2, .seqlen_q = 1, .seqlen_kv = 7168};

struct Winner {
  Kernel kernel;
  int splits = 1;
  double time_us = 0;
};

using Rivals = std::multimap<Problem, Winner>;  // Those of one Problem are in the packs' order.
using Contests = std::map<std::pair<Problem, Shape>, Rivals>;  // By the fast 16-bit Problem.

Problem with_fast_numerics(Problem problem) {
  problem.numerics = Numerics::kFast;
  return problem;
}

Problem in_16_bits(Problem problem) {
  problem.dtype = problem.output_dtype();
  problem.cache = CacheType::kSame;
  return problem;
}

Contests read_contests(const DeviceInfo& device, std::span<char*> paths) {
  Contests contests;
  for (const char* path : paths) {
    const Pack pack = parse_pack(read_file(path));
    for (const Pack::Tuned& tuned : pack.tuned) {
      const Kernel& kernel = pack.kernels[tuned.kernel];
      if (kernel.arch != device.arch || tuned.compute_units != device.compute_units) continue;
      contests[{in_16_bits(with_fast_numerics(kernel.problem)), tuned.shape}].emplace(
          kernel.problem, Winner{kernel, tuned.splits});
    }
  }
  if (contests.empty()) throw InputError("the packs have no winner for " + device.model);
  return contests;
}

void time_in_turns(const Gpu& gpu, const Shape& shape, Rivals& rivals) {
  std::deque<LoadedKernel> kernels;
  std::deque<Bench> benches;
  for (const auto& [problem, winner] : rivals) {
    kernels.emplace_back(gpu.device(), winner.kernel);
    benches.emplace_back(gpu, problem, shape, source_of(gpu.info()));
  }
  std::vector<Trial> trials(rivals.size());
  for (int round = 0; round < (gpu.info().simulated ? 1 : kRounds); ++round) {
    for (size_t index = 0; auto& [problem, winner] : rivals) {
      trials[index].samples_us.push_back(benches[index].sample_us(kernels[index], winner.splits));
      winner.time_us = trials[index++].median_us();
    }
  }
}

int benchmark(std::span<char*> words) {
  if (words.size() < 3) throw InputError("usage: bench-features DEVICE PACK...");
  const Gpu gpu(words[1]);
  Contests contests = read_contests(gpu.info(), words.subspan(2));
  std::printf("%s: every time is %s.\n\n", gpu.info().model.c_str(),
              gpu.info().simulated ? "an estimate" : "measured");
  std::printf(
      "| problem | batch x queries x keys | heads | splits | us | TFLOP/s | GB/s | against its peer |\n");
  std::printf("|---|---|---|---|---|---|---|---|\n");
  std::vector<double> all, small_heads, rollout, backward, later;
  for (auto& [key, rivals] : contests) {
    const Shape& shape = key.second;
    time_in_turns(gpu, shape, rivals);
    for (const auto& [problem, winner] : rivals) {
      const Cost cost = least_cost(problem, shape);
      std::printf("| %s | %d x %d x %d | %d/%d | %s | %.1f | %.0f | %.0f | ", to_string(problem).c_str(),
                  shape.batch, shape.seqlen_q, shape.seqlen_kv, shape.heads_q, shape.heads_kv,
                  describe_splits(winner.splits).c_str(), winner.time_us, cost.flops / winner.time_us / 1e6,
                  cost.bytes / winner.time_us / 1e3);
      const Winner& earliest = rivals.lower_bound(problem)->second;
      const auto peer = rivals.find(problem.invariant() ? with_fast_numerics(problem) : in_16_bits(problem));
      if (&earliest != &winner) {
        std::printf("%.3f of the earlier pack's time ",
                    later.emplace_back(winner.time_us / earliest.time_us));
      } else if (peer != rivals.end() && problem.invariant()) {
        const double cost =
            (problem.backward() ? backward : all).emplace_back(winner.time_us / peer->second.time_us);
        if (problem.head_dim < 256 && !problem.backward()) small_heads.push_back(cost);
        if (shape == kRolloutShape) rollout.push_back(cost);
        std::printf("%.3f of fast mode's time ", cost);
      } else if (peer != rivals.end() && peer->first != problem) {
        std::printf("%.2f of the 16-bit speed ", peer->second.time_us / winner.time_us);
      }
      std::printf("|\n");
    }
  }
  std::printf("\n");
  print_ratios("invariant over fast time, all forward shapes", all);
  print_ratios("the same, head sizes under 256", small_heads);
  print_ratios("the same, Qwen3-8B at TP4, batch 8, context 7168", rollout);
  print_ratios("the same, backward", backward);
  print_ratios("the later pack's time over the earlier's", later);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-features", [&] { return attune::benchmark({words, words + count}); });
}
