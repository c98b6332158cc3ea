// Splits a function's text into numbers, names and symbols.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace attune::expr {

struct Token {
  enum class Kind : uint8_t { kNumber, kName, kSymbol, kEnd };

  Kind kind;
  std::string_view text;
  size_t offset;  // In bytes, from the beginning of the function's text.
};

// An error that says where the token stands.
InputError fault_at(const Token& token, const std::string& problem);

// The last token is kEnd. Throws InputError at a byte that is not printable ASCII or white space.
std::vector<Token> tokens_of(std::string_view text);

}  // namespace attune::expr
