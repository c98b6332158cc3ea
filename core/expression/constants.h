// Arithmetic on constants, which the Builder does in place of the kernel.
#pragma once

#include <optional>

#include "core/expression/graph.h"

namespace attune::expr {

constexpr Node bool_constant(bool value) { return {.type = Type::kBool, .integer = value}; }
constexpr Node int_constant(int32_t value) { return {.type = Type::kInt, .integer = value}; }
constexpr Node float_constant(float value) { return {.type = Type::kFloat, .real = value}; }

// The constant that `node` equals, if all its operands in `graph` are constants. Operations that a math
// library may round in its own way, such as exp, give nothing, so a function has one text on every machine.
std::optional<Node> folded(const Node& node, const Graph& graph);

}  // namespace attune::expr
