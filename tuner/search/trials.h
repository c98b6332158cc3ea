// Timing candidates against each other. They are always timed in turns, and compared within a turn, so that a
// drifting clock favours none. It knows devices only through a Sampler.
#pragma once

#include <compare>
#include <functional>
#include <span>
#include <vector>

namespace attune {

// Two candidates that are closer than this are equally good.
inline constexpr double kTie = 1.01;

struct Candidate {
  int kernel = 0;
  int splits = 1;

  auto operator<=>(const Candidate&) const = default;
};

struct Trial {
  Candidate candidate;
  std::vector<double> samples_us;
  double over_baseline = 1;  // Its time over the first Trial's.

  double median_us() const;
  double spread() const;  // The interquartile range, as a fraction of the median.
};

// The standard error of the ratio between two medians, from each one's samples and spread.
double doubt(int samples, double spread, int other_samples, double other_spread);

struct Sampler {
  std::function<double(Candidate)> time_us;
  std::function<bool()> has_time;  // Whether the budget allows more than the least.
  bool repeatable = false;         // A second sample would equal the first.
};

// A first look at each candidate, beside the baseline, which is the first. One that is far over
// `best_over_baseline` gets a single sample. Once the time is up, the later candidates get no Trial.
std::vector<Trial> screen(std::span<const Candidate> candidates, double best_over_baseline,
                          const Sampler& sampler);

// Samples the candidates until their spread shows which is the best, or that the rest are as good. The first
// `kept` are sampled throughout, and the others only while they may win. `handicap` multiplies a time.
std::vector<Trial> race(std::span<const Candidate> candidates, size_t kept,
                        const std::function<double(Candidate)>& handicap, const Sampler& sampler);

}  // namespace attune
