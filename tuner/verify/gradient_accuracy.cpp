#include "tuner/verify/gradient_accuracy.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace attune {
namespace {

using Sums = std::map<Row, GradientSum>;

struct Bounds {
  double whole;
  double row;
  double least_output = 0;  // Half the step between the output's subnormal numbers.
};

bool is_16_bit(Gradient gradient) { return std::ranges::count(kTensorGradients, gradient) > 0; }

// A float32 gradient still has the error of its weights, whose scores may be near 100.
Bounds bounds_for(Gradient gradient, DataType dtype) {
  if (!is_16_bit(gradient)) return {5e-4, 5e-4};
  return dtype == DataType::kBf16 ? Bounds{6e-3, 1e-2} : Bounds{9e-4, 1.5e-3, 0x1p-25};
}

double square(double value) { return value * value; }

double squared_norm(const std::vector<double>& values) {
  double sum = 0;
  for (double value : values) sum += square(value);
  return sum;
}

double squared_distance(const std::vector<double>& one, const std::vector<double>& other) {
  double sum = 0;
  for (size_t index = 0; index < one.size(); ++index) sum += square(one[index] - other[index]);
  return sum;
}

double squared_size(const GradientSum& sum) { return std::max(squared_norm(sum.values), sum.squared_terms); }

// The error that does not shrink with the row.
double floor_of(const GradientSum& sum, const Bounds& bounds) {
  return sum.noise + (sum.squared_terms > 0 ? bounds.least_output * std::sqrt(sum.values.size()) : 0);
}

// A score function gave NaN or +inf, or a score so large that float32 leaves nothing of its weight.
bool is_undefined(const GradientSum& sum) { return !(sum.noise < 1e12); }

double squared_miss(const std::vector<double>& got, const GradientSum& sum, const Bounds& bounds) {
  if (is_undefined(sum)) return 0;
  const double miss = std::sqrt(squared_distance(got, sum.values)) - floor_of(sum, bounds);
  return miss < 0 ? 0 : square(miss);
}

// `exact` may be null.
double whole_error(const GradientRows& got, const Sums& given, const Sums* exact, const Bounds& bounds) {
  // Each is a sum of squares.
  double miss = 0, size = 0, true_miss = 0, true_size = 0, unavoidable = 0;
  for (const auto& [row, sum] : given) {
    if (is_undefined(sum)) continue;
    miss += squared_miss(got.at(row), sum, bounds);
    size += squared_size(sum);
    if (exact == nullptr) continue;
    const std::vector<double>& truth = exact->at(row).values;
    true_miss += squared_distance(got.at(row), truth);
    true_size += squared_norm(truth);
    unavoidable += squared_distance(sum.values, truth) + square(floor_of(sum, bounds));
  }
  const bool is_well_posed =
      size < square(1.25) * true_size && unavoidable < square(bounds.whole / 3) * true_size;
  return is_well_posed ? relative_error(true_miss, true_size) : relative_error(miss, size);
}

std::string describe(Gradient gradient, const Row& row, const std::vector<double>& got,
                     const std::vector<double>& expected, double error, double bound) {
  const auto miss = [&](size_t index) { return relative_error(square(got[index] - expected[index]), 1); };
  size_t worst = 0;
  for (size_t index = 0; index < got.size(); ++index) worst = miss(index) > miss(worst) ? index : worst;
  std::ostringstream text;
  text << to_string(gradient, row) << " is off by " << error << " (bound " << bound << "); got " << got[worst]
       << " for " << expected[worst] << " at index " << worst;
  return text.str();
}

}  // namespace

Accuracy compare(const Inputs& inputs, const Gradients& gradients) {
  const GradientSums given = reference_gradients(inputs, gradients, Forward::kGiven);
  // The exact O of every row would take too long for a sample.
  const bool is_whole =
      gradients.contains(Gradient::kQ) && gradients.at(Gradient::kQ).size() == inputs.rows().size();
  const GradientSums exact =
      is_whole ? reference_gradients(inputs, gradients, Forward::kExact) : GradientSums{};
  Accuracy accuracy;
  const auto fail = [&](const std::string& text) {
    accuracy.failure += (accuracy.passed() ? "" : ". ") + text;
  };
  for (const auto& [gradient, rows] : gradients) {
    const Bounds bounds = bounds_for(gradient, inputs.problem().dtype);
    int wrong_rows = 0;
    for (const auto& [row, got] : rows) {
      const GradientSum& sum = given.at(gradient).at(row);
      const double error = relative_error(squared_miss(got, sum, bounds), squared_size(sum));
      if (is_16_bit(gradient)) accuracy.worst_row = std::max(accuracy.worst_row, error);
      if (error > bounds.row && ++wrong_rows == 1)
        fail(describe(gradient, row, got, sum.values, error, bounds.row));
    }
    if (wrong_rows > 1)
      accuracy.failure +=
          " (" + std::to_string(wrong_rows) + " of " + std::to_string(rows.size()) + " rows are wrong)";
    if (!is_16_bit(gradient)) continue;
    const double whole =
        whole_error(rows, given.at(gradient), is_whole ? &exact.at(gradient) : nullptr, bounds);
    accuracy.whole = std::max(accuracy.whole, whole);
    if (wrong_rows == 0 && whole > bounds.whole) {
      fail(to_string(gradient) + " as a whole is off by " + std::to_string(whole) + " (bound " +
           std::to_string(bounds.whole) + ")");
    }
  }
  return accuracy;
}

}  // namespace attune
