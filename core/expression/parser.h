#pragma once

#include <string_view>

#include "core/expression/graph.h"

namespace attune::expr {

// Reads the text that docs/expressions.md defines. Throws InputError.
Graph parse_graph(std::string_view text);

}  // namespace attune::expr
