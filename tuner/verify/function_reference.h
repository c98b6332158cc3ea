// A score or mask function by its definition in core/expression/graph.h.
//
// What depends on the score is computed in float64, with its derivative as a dual number. The rest is rounded
// to float32 after each operation, so that comparisons, floors and casts fall as they do in a kernel.
//
// A user's function can magnify float32's errors without limit, or step just where an approximate logarithm
// lands. So each result comes with the range in which a right kernel's may lie.
#pragma once

#include <vector>

#include "tuner/verify/function_values.h"

namespace attune {

struct FunctionResult {
  double value = 0;  // 0 or 1 for a mask.
  double slope = 0;  // The derivative by the score.
  double least = 0, most = 0;
  double slope_noise = 0;
};

class FunctionReference {
 public:
  // `values` must outlive it.
  FunctionReference(const Expression& function, const FunctionValues& values);

  // A kernel's score may be `score_noise` from this one.
  FunctionResult operator()(const Pair& pair, double score = 0, double score_noise = 0);
  // What a node of the graph came to in the last call.
  double value_of(int node) const { return numbers_[node].value; }

  struct Number {
    double value = 0;  // Also of an int or a bool.
    double slope = 0;
    double noise = 0;
    bool of_score = false;
  };

 private:
  Number sweep(const Pair& pair, const Number& score, int lean);
  Number leaf(const expr::Node& node, const Pair& pair, const Number& score) const;
  Number of_floats(const expr::Node& node, const Number& a, const Number& b);
  double step(double operand, double noise, const auto& function);

  const expr::Graph& graph_;
  const FunctionValues& values_;
  std::vector<Number> numbers_;
  int lean_ = 0;  // Steps take their operand at the low end of its range, as it is, or at the high end.
  bool was_close_ = false;  // Some step's outcome depended on that.
};

}  // namespace attune
