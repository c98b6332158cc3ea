// What the shape of a function says about each of its nodes, before any code is built.
#pragma once

#include <optional>
#include <vector>

#include "core/expression/graph.h"

namespace attune::inline kernel_parts {

struct NodeTraits {
  int uses = 0;            // Bits of `Uses`.
  bool is_costly = false;  // Whether passing it from another lane is quicker than making it for each token.
  bool decides = false;    // Whether a floor, a cast or a comparison depends on it, without the score.
  bool has_slope = false;  // Whether its derivative by the score can differ from 0.
  bool is_shifted_score = false;  // Whether that is always 1.
  bool may_be_flat = false;       // Whether a where, min, max or abs can cut that to exactly 0.
  // For an int that is a sum of positions, lengths and small constants: what it gains from one key to the
  // next.
  std::optional<int> key_step;
};

std::vector<NodeTraits> traits_of(const expr::Graph& graph);

// Whether the function adds a multiple of the key's position to the score, as ALiBi does, or may do.
bool has_ramp(const expr::Graph& graph);

}  // namespace attune::inline kernel_parts
