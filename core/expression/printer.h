#pragma once

#include <string>

#include "core/expression/graph.h"

namespace attune::expr {

// The canonical text. It is part of a Problem's name, which is stored and hashed, so it must not change
// between releases.
std::string print_graph(const Graph& graph);

}  // namespace attune::expr
