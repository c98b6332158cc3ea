#include "tuner/measure/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

namespace attune {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Bounds {
  double whole;
  double row;
  double lse = 3e-3;
};

Bounds bounds_for(DataType dtype) {
  return dtype == DataType::kBf16 ? Bounds{4e-3, 1e-2} : Bounds{6e-4, 1.5e-3};
}

// NaN becomes infinity, so that it is past every bound and survives std::max.
double nan_to_infinity(double error) { return std::isnan(error) ? kInfinity : error; }

double relative_error(double squared_difference, double squared_reference) {
  return squared_difference == 0 ? 0 : nan_to_infinity(std::sqrt(squared_difference / squared_reference));
}

std::string describe(const Row& row, const char* what, double error, double bound, double got,
                     double expected) {
  std::ostringstream text;
  text << "sequence " << row.sequence << ", query " << row.position << ", head " << row.head << ": " << what
       << " is off by " << error << " (bound " << bound << "); got " << got << " for " << expected;
  return text.str();
}

}  // namespace

RowResult reference(const Inputs& inputs, const Row& row) {
  RowResult result{std::vector<double>(inputs.problem().head_dim_v), -kInfinity};
  std::vector<double> scores(inputs.visible_keys(row.sequence, row.position));
  if (scores.empty()) return result;

  const int head_kv = row.head / inputs.shape().group_size();
  const auto query_floats = inputs.q(row.sequence, row.position, row.head);
  const std::vector<double> query(query_floats.begin(), query_floats.end());
  for (size_t key = 0; key < scores.size(); ++key) {
    const auto channels = inputs.k(row.sequence, key, head_kv);
    scores[key] = inputs.scale() * std::transform_reduce(query.begin(), query.end(), channels.begin(), 0.0);
  }
  const double maximum = std::ranges::max(scores);
  double sum = 0;
  for (size_t key = 0; key < scores.size(); ++key) {
    const double weight = std::exp(scores[key] - maximum);
    const auto value = inputs.v(row.sequence, key, head_kv);
    for (size_t channel = 0; channel < value.size(); ++channel) result.o[channel] += weight * value[channel];
    sum += weight;
  }
  for (double& channel : result.o) channel /= sum;
  result.lse = maximum + std::log(sum);
  return result;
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
      return nan_to_infinity(std::abs(got.o.at(channel) - expected.o[channel]));
    };
    for (size_t channel = 0; channel < expected.o.size(); ++channel) {
      squared_difference += miss(channel) * miss(channel);
      squared_reference += expected.o[channel] * expected.o[channel];
      if (miss(channel) > miss(worst)) worst = channel;
    }
    whole_difference += squared_difference;
    whole_reference += squared_reference;
    const double row_error = relative_error(squared_difference, squared_reference);
    const double lse_error = got.lse == expected.lse ? 0 : nan_to_infinity(std::abs(got.lse - expected.lse));
    accuracy.worst_row = std::max(accuracy.worst_row, row_error);
    accuracy.lse = std::max(accuracy.lse, lse_error);
    if (accuracy.passed() && row_error > bounds.row) {
      accuracy.failure = describe(row, "O", row_error, bounds.row, got.o[worst], expected.o[worst]) +
                         " in channel " + std::to_string(worst);
    } else if (accuracy.passed() && lse_error > bounds.lse) {
      accuracy.failure = describe(row, "LSE", lse_error, bounds.lse, got.lse, expected.lse);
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
