#include "tuner/search/trials.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace attune {
namespace {

constexpr int kScreeningRounds = 3;
constexpr size_t kCandidatesPerAnchor = 4;  // The baseline is sampled again after this many.
constexpr double kHopeless = 1.2;

// However short the time, an earlier winner is not unseated on fewer samples than the first of these.
constexpr int kLeastRounds = 7, kMostRounds = 45;
constexpr double kSureErrors = 2.5;     // A gap of this many standard errors is no luck.
constexpr double kCloseEnough = 0.002;  // A standard error that is small beside a tie.

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, values.size() - 1);
  return std::lerp(values[below], values[above], position - static_cast<double>(below));
}

// For normal noise, an interquartile range is 1.35 standard deviations, and a median is 1.25 times as
// uncertain as a mean.
double error_of_median(double range, size_t samples) {
  return range / 1.35 * 1.25 / std::sqrt(static_cast<double>(samples));
}

// Of the logarithms of two Trials' times, over the rounds that both were in.
struct Gap {
  double size, error;
};

Gap gap_between(const Trial& trial, const Trial& other) {
  std::vector<double> gaps(std::min(trial.samples_us.size(), other.samples_us.size()));
  for (size_t round = 0; round < gaps.size(); ++round)
    gaps[round] = std::log(trial.samples_us[round] / other.samples_us[round]);
  return {quantile(gaps, 0.5), error_of_median(quantile(gaps, 0.75) - quantile(gaps, 0.25), gaps.size())};
}

void sample(Trial& trial, const Sampler& sampler) {
  trial.samples_us.push_back(sampler.time_us(trial.candidate));
}

}  // namespace

double Trial::median_us() const { return quantile(samples_us, 0.5); }

double Trial::spread() const {
  return (quantile(samples_us, 0.75) - quantile(samples_us, 0.25)) / median_us();
}

double doubt(int samples, double spread, int other_samples, double other_spread) {
  return std::hypot(error_of_median(spread, samples), error_of_median(other_spread, other_samples));
}

std::vector<Trial> screen(std::span<const Candidate> candidates, double best_over_baseline,
                          const Sampler& sampler) {
  std::vector<Trial> trials = {{candidates.front()}};
  std::vector<std::vector<double>> ratios = {{1}};
  // The samples since the baseline's last are compared with the mean of that one and its next.
  std::vector<size_t> pending;
  const auto sample_baseline = [&] {
    std::vector<double>& own_us = trials.front().samples_us;
    if (own_us.empty() || (!sampler.repeatable && !pending.empty())) sample(trials.front(), sampler);
    for (size_t index : std::exchange(pending, {})) {
      const double beside_us = (own_us.back() + own_us[own_us.size() > 1 ? own_us.size() - 2 : 0]) / 2;
      ratios[index].push_back(trials[index].samples_us.back() / beside_us);
      trials[index].over_baseline = quantile(ratios[index], 0.5);
      best_over_baseline = std::min(best_over_baseline, trials[index].over_baseline);
    }
  };
  const auto take = [&](size_t index) {
    sample(trials[index], sampler);
    pending.push_back(index);
    if (pending.size() == kCandidatesPerAnchor) sample_baseline();
  };
  sample_baseline();
  for (const Candidate& candidate : candidates.subspan(1)) {
    if (trials.size() > 1 && !sampler.has_time()) break;
    trials.push_back({candidate});
    ratios.emplace_back();
    take(trials.size() - 1);
  }
  for (int round = 1; round < kScreeningRounds && !sampler.repeatable; ++round) {
    sample_baseline();
    for (size_t index = 1; index < trials.size(); ++index) {
      if (trials[index].over_baseline <= kHopeless * best_over_baseline) take(index);
    }
  }
  sample_baseline();
  return trials;
}

std::vector<Trial> race(std::span<const Candidate> candidates, size_t kept,
                        const std::function<double(Candidate)>& handicap, const Sampler& sampler) {
  std::vector<Trial> trials(candidates.size());
  std::vector<Trial*> running;
  for (size_t index = 0; index < trials.size(); ++index) {
    trials[index].candidate = candidates[index];
    running.push_back(&trials[index]);
  }
  const auto behind = [&](const Trial* trial, const Trial* other) {
    return gap_between(*trial, *other).size +
           std::log(handicap(trial->candidate) / handicap(other->candidate));
  };
  const Trial* leader = running.front();
  for (int round = 1; round <= kMostRounds; ++round) {
    for (Trial* trial : running) sample(*trial, sampler);
    // A sample is warmed, or heated, by the one before it.
    std::ranges::reverse(running);
    if (round < kLeastRounds && !sampler.repeatable) continue;
    leader = std::ranges::min(running, {}, [&](const Trial* trial) { return behind(trial, leader); });
    const auto error = [&](const Trial* trial) { return gap_between(*trial, *leader).error; };
    const auto has_lost = [&](const Trial* trial) {
      return behind(trial, leader) > kSureErrors * error(trial);
    };
    const auto is_known = [&](const Trial* trial) {
      return error(trial) < kCloseEnough ||
             behind(trial, leader) - kSureErrors * error(trial) > std::log(kTie);
    };
    if (!sampler.has_time() || std::ranges::all_of(running, is_known)) break;
    std::erase_if(running, [&](const Trial* trial) {
      return trial >= trials.data() + kept && has_lost(trial) && is_known(trial);
    });
  }
  const double baseline_gap = gap_between(trials.front(), *leader).size;
  for (Trial& trial : trials) trial.over_baseline = std::exp(gap_between(trial, *leader).size - baseline_gap);
  return trials;
}

}  // namespace attune
