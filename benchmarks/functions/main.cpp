// Times functions against the built-in features, a block map against dense attention, and sparse MLA.
//
//     bench-functions DEVICE [REGEX]               compiles and times
//     bench-functions --write PACK ARCH [REGEX]    only compiles
//     bench-functions --read PACK DEVICE [REGEX]   only times, and needs no compiler
//
// REGEX keeps the rows whose "race: entrant" matches. Each row tries its templates' candidates, or with
// --defaults only an untuned pack's, and the split counts of the two fastest. Its winner is checked against
// the reference at full size. It is timed under a steady load, and then rested: after a pause, before the
// power limit has lowered the clock.

#include <fmt/format.h>

#include <chrono>
#include <deque>
#include <functional>
#include <random>
#include <regex>
#include <set>
#include <thread>

#include "core/file.h"
#include "core/pack.h"
#include "core/process/main_support.h"
#include "races.h"
#include "runtime/selection.h"
#include "tuner/measure/measurer.h"
#include "tuner/measure/peaks.h"
#include "tuner/packaging/packing.h"
#include "tuner/search/ladders.h"
#include "tuner/search/trials.h"
#include "tuner/toolchain.h"
#include "tuner/verify/check.h"

namespace attune {
namespace {

constexpr int kScreeningRounds = 3, kRounds = 61, kRestedRounds = 5;
constexpr std::chrono::milliseconds kRest(100);
constexpr size_t kFinalists = 2;

std::vector<Race> chosen_races(Arch arch, const std::regex& chosen) {
  std::vector<Race> all = races(arch);
  for (Race& race : all) {
    std::erase_if(race.entrants, [&](const Entrant& entrant) {
      return !std::regex_search(race.name + ": " + entrant.name, chosen);
    });
  }
  std::erase_if(all, [](const Race& race) { return race.entrants.empty(); });
  if (all.empty()) throw InputError("no row's name matches");
  return all;
}

Pack compile(Arch arch, const std::vector<Race>& all, bool only_defaults) {
  const Toolchain& toolchain = installed_toolchain();
  std::vector<Problem> problems;
  std::set<Recipe> ranked;
  for (const Race& race : all) {
    for (const Entrant& entrant : race.entrants) {
      problems.push_back(entrant.problem);
      for (const std::string& kind : toolchain.templates_for(entrant.problem, race.shape)) {
        for (const std::string& schedule : toolchain.schedules(arch, entrant.problem, kind))
          ranked.insert({arch, entrant.problem, schedule});
      }
    }
  }
  Pack pack = default_pack(toolchain, arch, problems, usable_cores());
  if (only_defaults) return pack;
  const std::vector recipes(ranked.begin(), ranked.end());
  toolchain.build(recipes, usable_cores(), [&](size_t index, const Built& built) {
    if (built.kernel) {
      pack.add(*built.kernel);
    } else {
      fmt::print(stderr, "{} {}: {}\n", to_string(recipes[index].problem), recipes[index].schedule,
                 built.failure);
    }
    return true;
  });
  return pack;
}

// One entrant's kernels, and the fastest way to launch them.
class Runner {
 public:
  Runner(const Gpu& gpu, const Shape& shape, const Entrant& entrant, const Pack& pack)
      : gpu_(gpu),
        shape_(shape),
        entrant_(entrant),
        bench_(gpu, entrant.problem, shape, source_of(gpu.info()), entrant.values) {
    std::vector<Trial> trials;
    const int units = gpu.info().compute_units;
    const std::optional<Selection> untuned = select(pack, gpu.info().arch, units, entrant.problem, shape);
    if (!untuned) throw InputError("there is no kernel for " + to_string(entrant.problem));
    for (const Kernel& kernel : pack.kernels) {
      const bool is_default = &kernel == untuned->kernel,
                 suits = shape.is_decode() || !kernel.balances_splits;
      if (!is_default && (kernel.problem != entrant.problem || !suits)) continue;
      loaded_.emplace_back(gpu.device(), kernel);
      trials.push_back(screen({static_cast<int>(trials.size()),
                               is_default ? untuned->splits : default_splits_or_list(kernel, shape, units)}));
      if (is_default) default_us_ = trials.back().median_us();
    }
    std::ranges::sort(trials, {}, &Trial::median_us);
    trials.resize(std::min(trials.size(), kFinalists));
    for (const Trial& finalist : std::vector(trials)) {
      const auto [index, tried] = finalist.candidate;
      for (const auto ladder : {split_ladder, list_ladder}) {
        for (int splits : ladder(loaded_[index].kernel(), shape, units)) {
          if (splits != tried) trials.push_back(screen({index, splits}));
        }
      }
    }
    best_ = std::ranges::min(trials, {}, &Trial::median_us);
    if (!gpu.info().simulated) best_.samples_us.clear();
    rested_ = best_;
  }

  void sample() { add_sample(best_); }
  void sample_rested() {
    std::this_thread::sleep_for(kRest);
    add_sample(rested_);
  }
  double time_us() const { return best_.median_us(); }

  // Returns whether the winner is right.
  bool print(const std::string& race, double first_us) const {
    const auto [index, splits] = best_.candidate;
    const Cost cost = unmasked_cost(entrant_.problem, shape_);
    Shape without_keys = shape_;
    without_keys.seqlen_kv = 0;
    const double kv_bytes_per_us =
        (cost.bytes - unmasked_cost(entrant_.problem, without_keys).bytes) / time_us();
    const auto peak = peak_of({.compute_units = gpu_.info().compute_units, .model = gpu_.info().model});
    const std::string share =
        peak ? fmt::format("{:.0f}%", kv_bytes_per_us / peak->terabytes_per_second / 1e4) : "";
    const Accuracy accuracy = check_sampled(gpu_, loaded_[index], shape_, splits);
    fmt::print("| {}: {} | {:.1f} | {:.1f} | {:.1f} | {:.3f} | {:.0f} | {:.0f} | {} | {}, {} |{}\n", race,
               entrant_.name, default_us_, time_us(), rested_.median_us(), time_us() / first_us,
               entrant_.pair_share * cost.flops / time_us() / 1e6, kv_bytes_per_us / 1e3, share,
               loaded_[index].kernel().schedule, describe_splits(splits),
               accuracy.passed() ? "" : " WRONG: " + accuracy.failure);
    std::fflush(stdout);
    return accuracy.passed();
  }

 private:
  void add_sample(Trial& trial) {
    trial.samples_us.push_back(bench_.sample_us(loaded_[trial.candidate.kernel], trial.candidate.splits));
  }

  Trial screen(Candidate candidate) {
    Trial trial{candidate};
    for (int round = 0; round < (gpu_.info().simulated ? 1 : kScreeningRounds); ++round) add_sample(trial);
    return trial;
  }

  const Gpu& gpu_;
  const Shape& shape_;
  const Entrant& entrant_;
  std::deque<LoadedKernel> loaded_;
  Bench bench_;
  Trial best_, rested_;
  double default_us_ = 0;
};

int time_races(const Gpu& gpu, const std::vector<Race>& all, const Pack& pack) {
  fmt::print("{}: every time is {}.\n\n", gpu.info().model,
             gpu.info().simulated ? "an estimate" : "measured");
  fmt::print(
      "| case | default, us | best, us | rested, us | over the first | TFLOP/s | GB/s of KV | of the "
      "bandwidth | best "
      "schedule |\n");
  fmt::print("|---|---|---|---|---|---|---|---|---|\n");
  bool all_right = true;
  for (const Race& race : all) {
    std::deque<Runner> runners;
    for (const Entrant& entrant : race.entrants) runners.emplace_back(gpu, race.shape, entrant, pack);
    // The clock depends on what ran just before, so each round has a new order.
    std::vector<std::reference_wrapper<Runner>> order(runners.begin(), runners.end());
    for (int round = 0; round < kRounds && !gpu.info().simulated; ++round) {
      std::ranges::shuffle(order, std::mt19937(round));
      for (Runner& runner : order) runner.sample();
    }
    for (int round = 0; round < kRestedRounds && !gpu.info().simulated; ++round) {
      for (Runner& runner : runners) runner.sample_rested();
    }
    for (const Runner& runner : runners) all_right &= runner.print(race.name, runners.front().time_us());
  }
  return all_right ? 0 : 1;
}

int benchmark(std::vector<std::string> words) {
  const bool only_defaults = std::erase(words, "--defaults") > 0;
  const bool writes = !words.empty() && words[0] == "--write", reads = !words.empty() && words[0] == "--read";
  const size_t target = writes || reads ? 2 : 0;
  if (words.size() <= target || words.size() > target + 2)
    throw InputError(
        "usage: bench-functions [--defaults] [--write PACK | --read PACK] DEVICE-OR-ARCH [REGEX]");
  // A GPU's driver does not survive the compiler's forks, so the device is opened last.
  const auto arch = parse_value<Arch>(writes ? words[target] : probe_device(words[target]).arch, "the arch");
  const std::vector<Race> all = chosen_races(arch, std::regex(words.size() > target + 1 ? words.back() : ""));
  const Pack pack = reads ? parse_pack(read_file(words[1])) : compile(arch, all, only_defaults);
  if (!writes) return time_races(Gpu(words[target]), all, pack);
  write_file(words[1], serialize(pack));
  return 0;
}

}  // namespace
}  // namespace attune

int main(int count, char** words) {
  return attune::exit_status_of("bench-functions",
                                [&] { return attune::benchmark({words + 1, words + count}); });
}
