// Times a workload's steps through attune_launch, on a GPU or on the simulator.
//
//     bench-steps DEVICE PACK WORKLOAD
//
// A step that has both decodes and prompts is set against those two parts called apart, and against its
// matrix time plus its memory time at the best rates that the pack reaches on large even batches.

#include <cstdio>

#include "../ratios.h"
#include "core/file.h"
#include "core/process/main_support.h"
#include "runtime/plan.h"
#include "tuner/measure/bench.h"
#include "tuner/search/trials.h"
#include "tuner/workload/workload.h"

namespace attune {
namespace {

constexpr int kRounds = 9;
constexpr double kLongStepUs = 200;

class Timer {
 public:
  Timer(const char* device, const char* pack)
      : gpu_(device), context_(std::make_shared<Context>(parse_pack(read_file(pack)), device, nullptr)) {}

  const DeviceInfo& device() const { return gpu_.info(); }

  double time_us(const Problem& problem, const Shape& shape) const {
    attune_plan_desc desc = plan_desc(problem, shape);
    desc.max_tokens_q = static_cast<int32_t>(shape.tokens_q());
    const Plan plan(context_, desc);
    Bench bench(gpu_, problem, shape, source_of(device()));
    Trial trial;
    for (int round = 0; round < (device().simulated ? 1 : kRounds); ++round)
      trial.samples_us.push_back(bench.sample_us({}, [&](const Call& call) { plan.launch(call); }));
    return trial.median_us();
  }

  // The least time for a step's arithmetic, plus the least for its bytes.
  double sum_of_limits_us(const Problem& problem, const Shape& step) {
    const auto [place, is_new] = best_rates_.try_emplace(problem);
    if (is_new) {
      const Shape prompt{1, 32, 8, 16384, 16384}, decodes{256, 32, 8, 1, 4096};
      place->second = {least_cost(problem, prompt).flops / time_us(problem, prompt),
                       least_cost(problem, decodes).bytes / time_us(problem, decodes)};
    }
    const Cost cost = least_cost(problem, step);
    return cost.flops / place->second.flops + cost.bytes / place->second.bytes;
  }

 private:
  Gpu gpu_;
  std::shared_ptr<Context> context_;
  std::map<Problem, Cost> best_rates_;  // For each microsecond.
};

Shape part_of(const Shape& step, bool decodes) {
  std::vector<Lengths> lengths = step.lengths();
  std::erase_if(lengths,
                [&](const Lengths& one) { return with_lengths(step, {one}).is_decode() != decodes; });
  return with_lengths(step, lengths);
}

int benchmark(std::span<char*> words) {
  if (words.size() != 4) throw InputError("usage: bench-steps DEVICE PACK WORKLOAD");
  Timer timer(words[1], words[2]);
  const Workload workload = read_workload(words[3], {});
  std::printf("%s: every time is %s.\n\n", timer.device().model.c_str(),
              timer.device().simulated ? "an estimate" : "measured");
  std::printf(
      "| sequences | heads | tokens | one call, us | over its parts | over matrix plus memory time |\n");
  std::printf("|---|---|---|---|---|---|\n");
  std::vector<double> over_parts, over_limits;
  for (const auto& [problem, step, weight] : workload.items()) {
    const double time_us = timer.time_us(problem, step),
                 over_limit = time_us / timer.sum_of_limits_us(problem, step);
    std::printf("| %d | %d/%d | %s | %.1f | ", step.batch, step.heads_q, step.heads_kv,
                mix_summary(step).c_str(), time_us);
    const Shape decodes = part_of(step, true), prompts = part_of(step, false);
    if (decodes.batch > 0 && prompts.batch > 0) {
      const double apart_us = timer.time_us(problem, decodes) + timer.time_us(problem, prompts);
      std::printf("%.3f ", over_parts.emplace_back(time_us / apart_us));
      if (time_us > kLongStepUs) over_limits.push_back(over_limit);
    }
    std::printf("| %.3f |\n", over_limit);
  }
  std::printf("\n");
  print_ratios("mixed steps over their parts", over_parts);
  print_ratios("mixed steps of over 200 us, over matrix plus memory time", over_limits);
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-steps", [&] { return attune::benchmark({words, words + count}); });
}
