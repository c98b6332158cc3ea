#include "runtime/launch_cost.h"

#include <algorithm>
#include <cmath>

#include "core/integer.h"
#include "core/launch_geometry.h"

namespace attune {
namespace {

// As bench-defaults prints them. Those for AMD are fitted to estimates.
constexpr std::array kRates = {
    /*gfx942*/ LaunchRates{2.69, 4, 0.558, 11, 9.21, 3.7, 0.0381, 12.1, 0.135, 14, 5.01, 0.00409, 0.0564},
    /*gfx950*/
    LaunchRates{1.46, 5.93, 1.51, 10.5, 12.4, 2.64, 0.0335, 5.03, 0.0539, 10.7, 4.86, 0.00695, 0.166},
    /*sm_90a*/
    LaunchRates{2.62, 4.45, 1.25, 4.55, 5.17, 0.618, 0.0192, 3.11, 0.0682, 9.64, 0.886, 0.0166, 0.531},
};

constexpr double kUsualChannels = 256, kUsualBlock = 128;
constexpr int kMostRounds = 4;
constexpr double kMostWorkspaceBytes = 128 << 20;

class Launch {
 public:
  Launch(const Kernel& kernel, const Shape& shape, int compute_units, const LaunchRates& rates)
      : kernel_(kernel),
        shape_(shape),
        rates_(rates),
        units_(compute_units),
        tiles_(ceil_div(std::max(shape.seqlen_q, 1) * shape.group_size(), kernel.rows_per_workgroup)),
        keys_(kernel.problem.keys_in_reach(shape.seqlen_kv)) {}

  double workgroups_per_split() const { return 1.0 * tiles_ * shape_.heads_kv * std::max(shape_.batch, 1); }
  double slots() const { return units_ * kernel_.workgroups_per_unit; }
  double partial_bytes(int splits) const {
    return 1.0 * splits * shape_.batch * shape_.heads_q * shape_.seqlen_q * kernel_.problem.head_dim_v *
           sizeof(float);
  }

  double time_us(int splits) const {
    const double workgroups = workgroups_per_split() * splits, at_once = std::min(workgroups, slots());
    const int block = kernel_.keys_per_block, rows = kernel_.rows_per_workgroup;
    const double most_keys = std::max(ceil_div(ceil_div(keys_, block), splits), 1) * block;
    // A causal sequence's first tile has the fewest.
    const double in_first_tile = shape_.seqlen_kv - shape_.seqlen_q + 1.0 * rows / shape_.group_size();
    const double fewest_keys =
        kernel_.problem.causal ? std::clamp(in_first_tile / splits + block / 2.0, 0.0, most_keys) : most_keys;
    const double mean_keys = (most_keys + fewest_keys) / 2;
    const double start_us =
        is_decode() ? rates_.decode_start_us : rates_.start_us + rates_.start_us_per_row * rows;
    const auto round_us = [&](double running) { return start_us + mean_keys * us_per_key(running); };

    // Equal workgroups run in rounds, and unequal ones fill each other's gaps.
    const double whole_rounds = std::ceil(workgroups / slots()) - 1;
    const double in_rounds_us =
        whole_rounds * round_us(slots()) + round_us(workgroups - whole_rounds * slots());
    const double packed_us = workgroups / at_once * round_us(at_once);
    const double longest_us = start_us + most_keys * us_per_key(at_once * mean_keys / most_keys);
    const double attention_us =
        std::max(longest_us, std::lerp(in_rounds_us, packed_us, 1 - mean_keys / most_keys));
    if (splits == 1) return rates_.launch_us + attention_us;
    return rates_.launch_us + attention_us + rates_.combine_us + rates_.us_per_split * splits +
           rates_.us_per_round * workgroups / units_ +
           partial_bytes(splits) / rates_.terabytes_per_second / 1e6;
  }

 private:
  bool is_decode() const { return kernel_.balances_splits; }

  // Of one workgroup, while that many run. A sequence's tiles share their reads through the caches,
  // but decode's go too fast to stay together.
  double us_per_key(double running) const {
    const Problem& problem = kernel_.problem;
    const double size = (problem.head_dim + problem.head_dim_v) / kUsualChannels;
    const double bytes =
        (problem.head_dim + (problem.v_in_k ? 0 : problem.head_dim_v)) * element_bytes(problem.kv_dtype());
    const double on_unit = std::ceil(running / units_);
    const double own_ns =
        is_decode()
            ? std::max(rates_.decode_ns_per_key * std::sqrt(kUsualBlock / kernel_.keys_per_block),
                       on_unit * rates_.decode_ns_per_key_and_unit)
            : std::max(
                  rates_.least_ns_per_key,
                  on_unit * (rates_.ns_per_key + rates_.ns_per_key_and_row * kernel_.rows_per_workgroup));
    // Memory's queues grow well before its bandwidth is used up, so the two limits blend.
    constexpr double kSharpness = 4;
    const double memory_us =
        running / (is_decode() ? std::sqrt(tiles_) : tiles_) * bytes / rates_.terabytes_per_second / 1e6;
    return std::pow(std::pow(size * own_ns / 1e3, kSharpness) + std::pow(memory_us, kSharpness),
                    1 / kSharpness);
  }

  const Kernel& kernel_;
  const Shape& shape_;
  const LaunchRates& rates_;
  double units_;
  int tiles_, keys_;
};

}  // namespace

const LaunchRates& launch_rates(Arch arch) { return row_for(arch, kRates); }

double launch_cost_us(const Kernel& kernel, const Shape& shape, int splits, int compute_units,
                      const LaunchRates& rates) {
  return Launch(kernel, shape, compute_units, rates).time_us(splits);
}

LaunchCost cheapest_launch(const Kernel& kernel, const Shape& shape, int compute_units) {
  const Launch launch(kernel, shape, compute_units, launch_rates(kernel.arch));
  const int least = least_splits(kernel, shape);
  const double most =
      std::min<double>({kMaxSplits, kMostRounds * launch.slots() / launch.workgroups_per_split(),
                        1.0 * kernel.problem.keys_in_reach(shape.seqlen_kv) / kernel.keys_per_block});
  LaunchCost cheapest{least, launch.time_us(least)};
  const auto consider = [&](double count) {
    if (count < least + 1 || count > most ||
        launch.partial_bytes(static_cast<int>(count)) > kMostWorkspaceBytes)
      return;
    const int splits = static_cast<int>(count);
    if (const double time_us = launch.time_us(splits); time_us < cheapest.time_us)
      cheapest = {splits, time_us};
  };
  for (int splits = 2; splits <= most; splits *= 2) consider(splits);
  for (int rounds = 1; rounds <= kMostRounds; ++rounds)
    consider(rounds * compute_units / launch.workgroups_per_split());
  return cheapest;
}

}  // namespace attune
