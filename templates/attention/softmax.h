#pragma once

#include <vector>

#include "templates/attention/fold.h"
#include "templates/variant.h"

namespace attune::inline kernel_parts {

// Softmax over a wave's rows, a block of keys at a time.
//
// A key's weight is exp(score - reference). A row's reference is near its largest score so far, but moves
// only when a score exceeds it by a set margin. So most blocks exchange nothing between lanes, and do not
// rescale the output. Each row decides for itself, whatever its neighbours do.
class OnlineSoftmax {
 public:
  struct Step {
    Tile weights;
    Value moved;         // Whether any of the wave's references may have moved.
    Values corrections;  // For each lane row, the factor that brings earlier weights to the new reference.
    Registers progress_before;
  };

  // `scales` has each lane row's positive factor for its scores.
  OnlineSoftmax(const Variant& variant, const MatrixLayout& layout, const Values& scales);

  // With `restarts`, the rows are first emptied, and the Step holds their progress until then.
  Step update(const Tile& scores, Value restarts);

  // The same, without looking for each row's largest score: a weight that is too large shows in the sums, and
  // the step is then made again. That keeps the scores in their registers, so the weights pass through
  // `round` at once. `correct` is built in that rare case, and takes each lane row's correction.
  using Rounding = std::function<Tile(const Tile&)>;
  Tile update_hopefully(const Tile& scores, const Rounding& round,
                        const std::function<void(const Values&)>& correct);

  // For a wave that gets its weights from another: that wave's `progress`.
  void adopt(const Registers& progress);

  // The same bits as some successive `update`s, for waves that each have all or part of one step's keys:
  //   1. Each wave takes the `maxima` of its scores, and they exchange those.
  //   2. Each calls `follow` for every step in order, and notes the `offsets` after its own step.
  //   3. Each takes `weights_with` those offsets, and their `sums_of`, and they exchange both.
  //   4. Each calls `count` for every step in order.
  // `follow` and `count` take one list from each wave that has a part of the step.
  Values maxima(const Tile& scores) const;
  Step follow(const std::vector<Values>& maxima, Value restarts);
  Registers offsets() const;
  Tile weights_with(const Registers& offsets, const Tile& scores) const;
  Values sums_of(const Tile& weights) const;
  void count(const Step& step, const std::vector<Values>& sums);

  // For each lane row, its reference, this lane's share of its sum, and if the Problem asks its largest
  // score.
  Registers progress() const;
  // The rows' states at some earlier `progress`, given the output as it was then.
  std::vector<RowState> finish(const Registers& progress, const Tile& output) const;

 private:
  struct Rounded {
    Tile weights;
    Values sums;    // For each lane row.
    Values tested;  // Sums that between them have every weight, and each at most weights_per_test_.
  };
  Rounded weigh_and_round(const Tile& scores, const Rounding& round) const;

  using Combine = Value (*)(const ir::Operand&, const ir::Operand&);
  Value across_row(Value value, Combine combine) const;
  Value exponent(int lane_row, Value score) const;
  Value subtracted(int lane_row) const;
  Value outgrows(int lane_row, Value score) const;
  Value is_huge(int lane_row, Value reference) const;
  Value move_reference(int lane_row, Value largest, Value restarts);
  Values move_references(const Tile& scores, const Values& largest, Value restarts, TileVar& shifted);
  Tile exponentials(Tile scores) const;
  void add_to_sums(const Values& sums);

  MatrixLayout layout_;
  size_t weights_per_sum_;   // Of a lane's.
  double limit_log2_;        // A reference moves if a weight would exceed 2 to this power.
  size_t weights_per_test_;  // A sum of at most this many weights is held against as many at the limit.
  double lift_log2_;         // A score that equals the reference has a weight of 2 to this power.
  Values scales_, scales_log2_;
  std::vector<Var> references_;  // Not scaled.
  std::vector<Var> shifts_;      // A weight is 2^(score * scale_log2 + shift).
  std::vector<Var> sums_;        // Of this lane's columns only.
  std::vector<Var> largest_;  // The same, if the Problem asks. `finish` then makes the largest the reference.
  Var any_huge_;
};

}  // namespace attune::inline kernel_parts
