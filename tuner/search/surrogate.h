// Predicts the times of kernels that have not been timed from those that have: a Gaussian process over their
// knobs. Kernels of a similar geometry are taken to be similar in the large, and those that share more knobs
// in the small. Times are logarithms.
#pragma once

#include <span>
#include <vector>

#include "core/kernel.h"

namespace attune {

// How alike any two of a list of kernels are expected to be.
class Likeness {
 public:
  explicit Likeness(std::span<const Kernel> kernels);

  // The prior covariance of their times.
  double between(int first, int second) const;

 private:
  struct Traits {
    std::vector<double> geometry;  // Scaled, so that a difference of 1 leaves little in common.
    std::vector<int> values;       // A number for each knob's value.
  };

  std::vector<Traits> traits_;
};

// It is told of one kernel at a time, which is one more column of a Cholesky factorization. Kernels go by
// their places in `kernels`.
class Surrogate {
 public:
  // `noise` is the standard deviation of a time that it will be told.
  Surrogate(const Likeness& likeness, std::span<const int> kernels, double noise);

  // Says that the kernel has been timed, or will be. It becomes as certain, and its like more so.
  void add(size_t place);
  double deviation(size_t place) const;

  // Every kernel's expected time, from `prior` and the times of the first kernels that were added.
  std::vector<double> expected(std::vector<double> prior, std::span<const double> times) const;

 private:
  struct Column {
    size_t place;
    double deviation;  // Of its time, noise included, given the earlier columns.
    std::vector<double> weights;
  };

  const Likeness& likeness_;
  std::span<const int> kernels_;
  double noise_;
  std::vector<double> variances_;
  std::vector<Column> columns_;
};

}  // namespace attune
