// One row's scores and dropout by their definitions, in float64. Both passes' references build on them.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>

#include "tuner/verify/function_reference.h"
#include "tuner/verify/inputs.h"

namespace attune {

double dot(std::span<const float> one, std::span<const float> other);

struct Score {
  double value = -std::numeric_limits<double>::infinity();  // That of a key which the row does not see.
  double slope = 0;                                         // The value's derivative by q.k.
  // With functions, a right kernel may get any value between these, and its slope may be off by so much.
  double least = value, most = value;
  double slope_noise = 0;

  // How far the key's weight may be off for that reason. It is NaN if the value is NaN or +inf.
  double doubt(double lse) const {
    if (!(value < std::numeric_limits<double>::infinity())) return NAN;
    return least == most ? 0 : std::exp(most - lse) - std::exp(least - lse);
  }
};

class RowScores {
 public:
  RowScores(const Inputs& inputs, const Row& row);

  Score score(int key) const;
  // What the key's weight is multiplied by: 0, or 1 / (1 - dropout).
  double dropout_factor(int key) const;

 private:
  Pair pair_at(int key) const {
    return {row_.sequence, row_.head, row_.position, key, inputs_.lengths()[row_.sequence]};
  }
  Score before_additions(int key) const;

  const Inputs& inputs_;
  Row row_;
  int head_kv_, place_, first_kept_;
  double scale_;
  std::span<const float> query_, bias_;
  std::span<const uint8_t> tree_mask_;
  uint32_t low_, high_, query_word_;  // As core/dropout.h names them.
  std::vector<bool> listed_pages_;
  mutable FunctionReference score_mod_, mask_mod_;
};

}  // namespace attune
