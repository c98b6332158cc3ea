// Seeded inputs that are built to expose a kernel's faults.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/kernel.h"
#include "tuner/verify/feature_values.h"
#include "tuner/verify/gradient_call.h"
#include "tuner/verify/inputs.h"
#include "tuner/verify/placement.h"

namespace attune {

// Among many random keys, a dropped one changes the output too little to be seen. A planted key is parallel
// to one query, and takes much of its weight.
enum class Planted {
  kNothing,
  kEdges,        // The first and last keys, and those on each side of page, block and mask edges.
  kLateMaximum,  // The last query's last key, with a score whose exponential overflows float32.
};

constexpr std::array<std::string_view, 3> enum_names(Planted) { return {"nothing", "edges", "late-maximum"}; }

struct Case {
  int heads_q = 1;
  int heads_kv = 1;
  std::vector<Lengths> lengths;
  int splits = 1;
  Planted planted = Planted::kEdges;
  Placement placement;
  std::optional<float> scale;  // head_dim^-0.5 if empty.
  uint64_t seed = 1;
  Descales descales = Descales::kPerKvHead;
  Broadcast broadcast;
  std::optional<GradientCall> gradients;  // For a backward kernel, which otherwise gets the default.
};

std::string to_string(const Case& spec);

// Unit normal inputs with the case's planted keys. If `sampled` names rows, only their sequences have data,
// and the keys are planted for those rows. The backward pass gets the reference's O and LSE, or with
// `sampled` made-up ones.
Inputs make_inputs(const Kernel& kernel, const Case& spec, std::span<const Row> sampled = {});

// A few small cases with lengths on both sides of the kernel's tile, block, page and split edges, and
// of its Problem's window and chunk. Between them they use every form of the arguments.
std::vector<Case> edge_cases(const Kernel& kernel);

}  // namespace attune
