#include "tuner/search/surrogate.h"

#include <algorithm>
#include <cmath>

#include "tuner/search/knobs.h"

namespace attune {
namespace {

// Standard deviations: of all kernels together, of a geometry, of one knob's value wherever it is, and of
// what the knobs do only in combination.
constexpr double kLevel = 0.3, kGeometry = 0.12, kKnob = 0.012, kCombination = 0.03;
// What is left of a combination's effect for each knob that differs.
constexpr double kLeftOfCombination = 0.75;

}  // namespace

Likeness::Likeness(std::span<const Kernel> kernels) {
  std::map<std::string, std::map<std::string, int>> numbers;  // For each key and value. 0 is the default.
  std::vector<Knobs> all;
  for (const Kernel& kernel : kernels) {
    for (const auto& [key, value] : all.emplace_back(knobs_of(kernel.schedule)))
      numbers[key].emplace(value, numbers[key].size() + 1);
  }
  for (size_t index = 0; index < kernels.size(); ++index) {
    const Kernel& kernel = kernels[index];
    const auto octaves = [](int size) { return std::log2(std::max(size, 1)); };
    const Role main = kernel.problem.backward() ? Role::kKeyGradients : Role::kAttention;
    Traits& traits = traits_.emplace_back();
    traits.geometry = {octaves(kernel.rows_per_workgroup),
                       octaves(kernel.keys_per_workgroup),
                       0.25 * octaves(kernel.keys_per_block),
                       0.25 * octaves(kernel.workgroups_per_unit),
                       0.4 * octaves(kernel.entries.at(main).threads),
                       kernel.resident_workgroups > 0 ? 0.15 : 0,
                       kernel.spills_scores() ? 1.0 : 0};
    for (const auto& [key, values] : numbers)
      traits.values.push_back(all[index].contains(key) ? values.at(all[index].at(key)) : 0);
  }
}

double Likeness::between(int first, int second) const {
  const Traits &one = traits_[first], &other = traits_[second];
  double apart = 0, knobs = 0, combination = 1;
  for (size_t index = 0; index < one.geometry.size(); ++index)
    apart += std::abs(one.geometry[index] - other.geometry[index]);
  for (size_t index = 0; index < one.values.size(); ++index) {
    const bool same = one.values[index] == other.values[index];
    knobs += same ? 1 : 0;
    combination *= same ? 1 : kLeftOfCombination;
  }
  return kLevel * kLevel + kGeometry * kGeometry * std::exp(-apart) + kKnob * kKnob * knobs +
         kCombination * kCombination * combination;
}

Surrogate::Surrogate(const Likeness& likeness, std::span<const int> kernels, double noise)
    : likeness_(likeness), kernels_(kernels), noise_(noise) {
  for (int kernel : kernels) variances_.push_back(likeness.between(kernel, kernel));
}

void Surrogate::add(size_t place) {
  Column added{place, std::hypot(deviation(place), noise_)};
  for (int kernel : kernels_) added.weights.push_back(likeness_.between(kernel, kernels_[place]));
  for (const Column& earlier : columns_) {
    const double shared = earlier.weights[place];
    for (size_t other = 0; other < kernels_.size(); ++other)
      added.weights[other] -= shared * earlier.weights[other];
  }
  for (size_t other = 0; other < kernels_.size(); ++other) {
    added.weights[other] /= added.deviation;
    variances_[other] -= added.weights[other] * added.weights[other];
  }
  columns_.push_back(std::move(added));
}

double Surrogate::deviation(size_t place) const { return std::sqrt(std::max(variances_[place], 0.0)); }

std::vector<double> Surrogate::expected(std::vector<double> prior, std::span<const double> times) const {
  for (size_t index = 0; index < times.size(); ++index) {
    const Column& column = columns_[index];
    const double surprise = (times[index] - prior[column.place]) / column.deviation;
    for (size_t other = 0; other < prior.size(); ++other) prior[other] += surprise * column.weights[other];
  }
  return prior;
}

}  // namespace attune
