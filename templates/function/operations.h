// One node of a score or mask function, for one query and key. core/expression/graph.h defines each.
#pragma once

#include <span>

#include "core/expression/graph.h"
#include "templates/attention/arguments.h"
#include "templates/attention/sequence.h"

namespace attune::inline kernel_parts {

// Bits: what a node's value depends on, beside its sequence.
enum Uses : uint8_t { kUsesHead = 1, kUsesQuery = 2, kUsesKey = 4, kUsesScore = 8 };

// For each node.
std::vector<int> uses_of(const expr::Graph& graph);

// Which score a leaf is asked for. Only the member that it uses need be given.
struct Point {
  Value head, query, key;
};

// Any leaf but the score. `at.key` counts from the sequence's first_column.
Value leaf_value(const expr::Node& node, const Sequence& sequence, const Point& at);

Value load_value(const expr::Node& node, const Array& tensor, std::span<const Value> indices);

// Any other operation but the two that take a tanh. With `exactly`, a quotient and a root are correctly
// rounded, so that a floor or a comparison of them falls as it would on the host.
Value compute(const expr::Node& node, std::span<const Value> operands, bool exactly);

// Of two ints or two floats, by any divisor.
Value floor_divide(Value number, Value divisor);

// cap * tanh(x * scale / cap). Its error is some ulps of the cap, which is too much for a small x under a cap
// past kLargeCap. Where `with_series` is given and true, such an x takes a series instead.
inline constexpr double kLargeCap = 256;
Value soft_cap(Value x, Value scale, Value cap, std::optional<Value> with_series);

}  // namespace attune::inline kernel_parts
