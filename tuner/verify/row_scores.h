// One row's scores and dropout by their definitions, in float64. Both passes' references build on them.
#pragma once

#include <cstdint>
#include <limits>
#include <span>

#include "tuner/verify/inputs.h"

namespace attune {

double dot(std::span<const float> one, std::span<const float> other);

struct Score {
  double value = -std::numeric_limits<double>::infinity();  // That of a key which the row does not see.
  double slope = 0;                                         // The value's derivative by q.k.
};

class RowScores {
 public:
  RowScores(const Inputs& inputs, const Row& row);

  Score score(int key) const;
  // What the key's weight is multiplied by: 0, or 1 / (1 - dropout).
  double dropout_factor(int key) const;

 private:
  const Inputs& inputs_;
  Row row_;
  int head_kv_, place_, first_kept_;
  double scale_;
  std::span<const float> query_, bias_;
  std::span<const uint8_t> tree_mask_;
  uint32_t low_, high_, query_word_;  // As core/dropout.h names them.
};

}  // namespace attune
