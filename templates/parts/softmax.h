#pragma once

#include <vector>

#include "templates/parts/fold.h"
#include "templates/parts/layout.h"

namespace attune {

// Softmax over a wave's rows, a block of keys at a time.
//
// A row's reference follows its largest score lazily: it moves only when a score outgrows it by a set margin,
// so most blocks leave the output as it is. Each row decides for itself, whatever its neighbours do.
class OnlineSoftmax {
 public:
  struct Step {
    Tile weights;
    Values corrections;  // For each slot, the factor that brings earlier weights to the new reference.
  };

  // `scale` is positive.
  OnlineSoftmax(const MatrixLayout& layout, int slots, Value scale);

  Step update(const Tile& scores);

  // Call this once the output holds all earlier blocks, and before it takes this step's weights.
  static void correct(TileVar& output, const Step& step);

  // For each slot.
  std::vector<RowState> finish(const Tile& output) const;

 private:
  using Combine = Value (*)(const ir::Operand&, const ir::Operand&);
  Value across_groups(Value value, Combine combine) const;

  MatrixLayout layout_;
  Value scale_log2_;
  std::vector<Var> references_;
  std::vector<Var> sums_;  // Of this lane's columns only.
};

}  // namespace attune
