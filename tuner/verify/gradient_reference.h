// The backward pass by its definition, in float64.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tuner/verify/inputs.h"

namespace attune {

enum class Gradient { kDelta, kV, kK, kQ, kBias, kSinks };

constexpr std::array<std::string_view, 6> enum_names(Gradient) {
  return {"delta", "dV", "dK", "dQ", "dBias", "dSinks"};
}

// Those that the invariant contract covers. They have Q's type, and the others are float32.
inline constexpr std::array kTensorGradients = {Gradient::kQ, Gradient::kK, Gradient::kV};

inline bool is_by_key(Gradient gradient) { return gradient == Gradient::kK || gradient == Gradient::kV; }

// A Row of dK or dV names a key and a KV head, and one of dSinks only a head. dBias has a value for each of
// the sequence's keys, and delta and dSinks have one.
using GradientRows = std::map<Row, std::vector<double>>;
using Gradients = std::map<Gradient, GradientRows>;

// "dK of sequence 0, key 3, head 1"
std::string to_string(Gradient gradient, const Row& row);

// A row of a gradient is a sum of terms, each a factor (P or dS) times a row of an input.
struct GradientSum {
  std::vector<double> values;
  // Rounding the factors moves the sum in proportion to the root of this, however much the terms cancel.
  double squared_terms = 0;
  // How far float32 may move the sum where dP and delta cancel.
  double noise = 0;
};

using GradientSums = std::map<Gradient, std::map<Row, GradientSum>>;

enum class Forward {
  kGiven,  // The O and LSE of `inputs`, as a kernel has them.
  kExact,  // The reference's, unrounded.
};

// The rows that `wanted` has, whatever their values. It takes time only for those.
GradientSums reference_gradients(const Inputs& inputs, const Gradients& wanted, Forward forward);

// Every row of every gradient that the Problem has, as zeros.
Gradients zero_gradients(const Inputs& inputs);

}  // namespace attune
