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

RowResult attend(const Inputs& inputs, const Row& row, bool with_dropout) {
  const int head_kv = row.head / inputs.shape().group_size();
  const RowScores definition(inputs, row);
  std::vector<double> scores(inputs.lengths()[row.sequence].kv);
  for (int key = 0; key < std::ssize(scores); ++key) scores[key] = definition.score(key).value;
  const double sink = inputs.problem().sinks ? inputs.sinks[row.head] : -kInfinity;
  double maximum = sink;
  for (double score : scores) maximum = std::max(maximum, score);

  RowResult result{std::vector<double>(inputs.problem().head_dim_v), -kInfinity};
  if (maximum == -kInfinity) return result;
  double sum = std::exp(sink - maximum);
  for (size_t key = 0; key < scores.size(); ++key) {
    if (scores[key] == -kInfinity) continue;
    const double weight = std::exp(scores[key] - maximum);
    const auto value = inputs.v(row.sequence, key, head_kv);
    const double kept = with_dropout ? weight * definition.dropout_factor(key) : weight;
    for (size_t channel = 0; channel < value.size(); ++channel) result.o[channel] += kept * value[channel];
    sum += weight;
  }
  for (double& channel : result.o) channel = channel / sum * inputs.v_descale(row.sequence, head_kv);
  result.lse = maximum + std::log(sum);
  return result;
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
  return attend(inputs, row, /*with_dropout=*/true);
}

Accuracy compare(const Inputs& inputs, const Results& results) {
  const Bounds bounds = bounds_for(inputs.problem().dtype);
  Accuracy accuracy;
  double whole_difference = 0;
  double whole_reference = 0;
  for (const auto& [row, got] : results) {
    const RowResult expected = reference(inputs, row);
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
    squared_reference = std::max(squared_reference, least_squared_size(inputs, row));
    whole_difference += squared_difference;
    whole_reference += squared_reference;
    const double row_error = relative_error(squared_difference, squared_reference);
    const double lse_error = got.lse == expected.lse ? 0 : nan_to_infinity(std::abs(got.lse - expected.lse));
    accuracy.worst_row = std::max(accuracy.worst_row, row_error);
    accuracy.lse = std::max(accuracy.lse, lse_error);
    if (accuracy.passed() && row_error > bounds.row) {
      accuracy.failure = describe(row, "O", row_error, bounds.row, got.o[worst], expected.o[worst]) +
                         " in channel " + std::to_string(worst);
    } else if (accuracy.passed() && lse_error > lse_bound(bounds, expected.lse)) {
      accuracy.failure =
          describe(row, "LSE", lse_error, lse_bound(bounds, expected.lse), got.lse, expected.lse);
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
