// What a single number or name means in a function's text.
#pragma once

#include <optional>

#include "core/expression/graph.h"
#include "core/expression/tokens.h"

namespace attune::expr {

// Throws InputError if the token is no number, or does not fit in 32 bits. The sign is read with the
// digits, because 2147483648 fits only when it is negated.
Node number_of(const Token& token, bool negated);

// `score`, an index or a length, `inf`, `true`, `false` or a scalar.
std::optional<Node> leaf_named(std::string_view name);

// A load with no indices yet, for a name such as `t0_f32`.
std::optional<Node> tensor_named(std::string_view name);

// The type that a call of this name converts to.
std::optional<Type> type_named(std::string_view name);

bool is_keyword(std::string_view name);

// Whether the language has a meaning for the name, so that a shared value cannot take it.
bool is_reserved(std::string_view name);

// Says that a name is unknown, and what may stand before the token `next`.
std::string unknown_name(std::string_view name, std::string_view next);

}  // namespace attune::expr
