#include "tuner/verify/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "tuner/verify/row_scores.h"

namespace attune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Bounds {
  double whole;
  double row;
  double lse = 3e-3;
};

Bounds bounds_for(DataType dtype) {
  if (is_fp8(dtype)) return {4e-2, 1e-1};
  return dtype == DataType::kBf16 ? Bounds{4e-3, 1e-2} : Bounds{6e-4, 1.5e-3};
}

// Past some thousands, a float32 LSE is only held to a few units in its last place.
double lse_bound(const Bounds& bounds, double expected) {
  return std::isinf(expected) ? 0 : std::max(bounds.lse, std::abs(expected) * 0x1p-21);
}

// A sink can leave O among fp16's subnormal numbers. There the output's own rounding is not relative to its
// size, and is not counted.
double subnormal_rounding(DataType dtype, double expected) {
  return dtype == DataType::kFp16 && expected != 0 && std::abs(expected) < 0x1p-14 ? 0x1p-25 : 0;
}

// NaN becomes infinity, so that it is past every bound and survives std::max.
double nan_to_infinity(double error) { return std::isnan(error) ? kInfinity : error; }

std::string describe(const Row& row, const char* what, double error, double bound, double got,
                     double expected) {
  std::ostringstream text;
  text << "sequence " << row.sequence << ", query " << row.position << ", head " << row.head << ": " << what
       << " is off by " << error << " (bound " << bound << "); got " << got << " for " << expected;
  return text.str();
}

// What a row's functions leave open: the norm of a change in O, and a change in LSE or in the largest score.
// All are 0 without functions, and about 1e-5 for one that is well conditioned.
struct Leeway {
  double o = 0, lse = 0, largest_score = 0;

  // A score is NaN or +inf, or so large that float32 leaves nothing of its weight.
  bool is_undefined() const { return !(lse < 1e6); }
};

struct Expected : RowResult {
  Leeway leeway;
};

Leeway leeway_of(const Inputs& inputs, const Row& row, const RowScores& definition,
                 const std::vector<Score>& scores, const RowResult& result) {
  // A function may put every score so far below the sink that O underflows.
  constexpr double kLeastOutput = 0x1p-100;
  const int head_kv = row.head / inputs.shape().group_size();
  const double lse = result.lse;
  Leeway leeway;
  double weight = 0, squared_terms = 0, keys_sum = 0;
  for (int key = 0; key < std::ssize(scores); ++key) {
    const Score& score = scores[key];
    if (score.most == -kInfinity) continue;
    const auto value = inputs.v(row.sequence, key, head_kv);
    const double term =
        score.doubt(lse) * definition.dropout_factor(key) * inputs.v_descale(row.sequence, head_kv);
    weight += score.doubt(lse);
    squared_terms += term * term * dot(value, value);
    keys_sum += std::exp(score.value - lse);
    if (score.most >= result.largest_score)
      leeway.largest_score = std::max(leeway.largest_score, score.most - score.least);
  }
  leeway.o = 2 * std::sqrt(squared_terms) +
             weight * std::sqrt(std::inner_product(result.o.begin(), result.o.end(), result.o.begin(), 0.0));
  if (inputs.problem().sinks && keys_sum > 0) leeway.o += kLeastOutput;
  leeway.lse = inputs.problem().flash_mla_lse && weight != 0 ? weight / keys_sum : weight;
  return leeway;
}

Expected attend(const Inputs& inputs, const Row& row, bool with_dropout) {
  const Problem& problem = inputs.problem();
  const int head_kv = row.head / inputs.shape().group_size();
  const RowScores definition(inputs, row);
  std::vector<Score> scores(inputs.lengths()[row.sequence].kv);
  double largest = -kInfinity;
  for (int key = 0; key < std::ssize(scores); ++key) {
    scores[key] = definition.score(key);
    largest = std::max(largest, scores[key].value);
  }
  const double sink = problem.sinks ? inputs.sinks[row.head] : -kInfinity;
  const double maximum = std::max(largest, sink);

  Expected result{{std::vector<double>(problem.head_dim_v), -kInfinity, largest}};
  double keys_sum = 0;  // Of weights against `largest`.
  for (int key = 0; key < std::ssize(scores); ++key) {
    if (scores[key].value == -kInfinity) continue;
    const double weight = std::exp(scores[key].value - largest);
    const auto value = inputs.v(row.sequence, key, head_kv);
    const double kept = with_dropout ? weight * definition.dropout_factor(key) : weight;
    for (size_t channel = 0; channel < value.size(); ++channel) result.o[channel] += kept * value[channel];
    keys_sum += weight;
  }
  if (maximum != -kInfinity) {
    const double share = std::exp(largest - maximum), sum = keys_sum * share + std::exp(sink - maximum);
    for (double& channel : result.o)
      channel = channel * share / sum * inputs.v_descale(row.sequence, head_kv);
    result.lse = maximum + std::log(sum);
  }
  if (problem.score_mod || problem.mask_mod)
    result.leeway = leeway_of(inputs, row, definition, scores, result);
  if (problem.flash_mla_lse) result.lse = keys_sum == 0 ? kInfinity : largest + std::log(keys_sum);
  if (!problem.largest_scores) result.largest_score = 0;
  return result;
}

// Of LSE or the largest score.
double log_error(double got, double expected, double leeway) {
  return got == expected ? 0 : std::max(nan_to_infinity(std::abs(got - expected)) - leeway, 0.0);
}

// Weights underflow beside the largest, also where that one is dropped. So what dropout leaves of a row
// counts as at least a sixteenth of the row.
double least_squared_size(const Inputs& inputs, const Row& row) {
  if (!inputs.problem().dropout) return 0;
  const std::vector<double> whole = attend(inputs, row, /*with_dropout=*/false).o;
  return std::inner_product(whole.begin(), whole.end(), whole.begin(), 0.0) / (16 * 16);
}

}  // namespace

double relative_error(double squared_difference, double squared_reference) {
  return squared_difference == 0 ? 0 : nan_to_infinity(std::sqrt(squared_difference / squared_reference));
}

RowResult reference(const Inputs& inputs, const Row& row) {
  const Expected expected = attend(inputs, row, /*with_dropout=*/true);
  return {expected.o, expected.lse, expected.largest_score};
}

Accuracy compare(const Inputs& inputs, const Results& results) {
  const Bounds bounds = bounds_for(inputs.problem().dtype);
  Accuracy accuracy;
  double whole_difference = 0;
  double whole_reference = 0;
  for (const auto& [row, got] : results) {
    const Expected expected = attend(inputs, row, /*with_dropout=*/true);
    const Leeway& leeway = expected.leeway;
    accuracy.leeway = std::max(accuracy.leeway, nan_to_infinity(leeway.lse));
    if (leeway.is_undefined()) continue;
    double squared_difference = 0;
    double squared_reference = 0;
    size_t worst = 0;
    const auto miss = [&](size_t channel) {
      const double error = nan_to_infinity(std::abs(got.o.at(channel) - expected.o[channel]));
      return std::max(error - subnormal_rounding(inputs.problem().dtype, expected.o[channel]), 0.0);
    };
    for (size_t channel = 0; channel < expected.o.size(); ++channel) {
      squared_difference += miss(channel) * miss(channel);
      squared_reference += expected.o[channel] * expected.o[channel];
      if (miss(channel) > miss(worst)) worst = channel;
    }
    if (leeway.o > 0)
      squared_difference = std::pow(std::max(std::sqrt(squared_difference) - leeway.o, 0.0), 2);
    squared_reference = std::max(squared_reference, least_squared_size(inputs, row));
    whole_difference += squared_difference;
    whole_reference += squared_reference;
    const double row_error = relative_error(squared_difference, squared_reference);
    const double lse_error = log_error(got.lse, expected.lse, leeway.lse);
    const double largest_error = log_error(got.largest_score, expected.largest_score, leeway.largest_score);
    accuracy.worst_row = std::max(accuracy.worst_row, row_error);
    accuracy.lse = std::max(accuracy.lse, lse_error);
    if (accuracy.passed() && row_error > bounds.row) {
      accuracy.failure = describe(row, "O", row_error, bounds.row, got.o[worst], expected.o[worst]) +
                         " in channel " + std::to_string(worst);
    } else if (accuracy.passed() && lse_error > lse_bound(bounds, expected.lse)) {
      accuracy.failure =
          describe(row, "LSE", lse_error, lse_bound(bounds, expected.lse), got.lse, expected.lse);
    } else if (const double bound = lse_bound(bounds, expected.largest_score);
               accuracy.passed() && largest_error > bound) {
      accuracy.failure =
          describe(row, "the largest score", largest_error, bound, got.largest_score, expected.largest_score);
    }
  }
  accuracy.whole = relative_error(whole_difference, whole_reference);
  if (accuracy.passed() && accuracy.whole > bounds.whole) {
    accuracy.failure = "O as a whole is off by " + std::to_string(accuracy.whole) + " (bound " +
                       std::to_string(bounds.whole) + ")";
  }
  return accuracy;
}

}  // namespace attune
