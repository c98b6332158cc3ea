// Recognizes comparisons that hold a key within a constant distance of its query, as a window does.
#pragma once

#include <optional>

#include "core/problem.h"

namespace attune::expr {

// place - left <= key <= place + right, where `corner` says whether the query's place is p or q.
struct KeyBounds {
  Corner corner;
  std::optional<int64_t> left, right;
};

// For each node, the bounds that hold exactly when it is true, at any lengths that a Shape allows. A
// comparison whose terms could wrap around has none.
std::vector<std::optional<KeyBounds>> key_bounds(const Graph& graph);

}  // namespace attune::expr
