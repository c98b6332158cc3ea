#include "core/expression/tokens.h"

#include <algorithm>
#include <array>

namespace attune::expr {
namespace {

// The last four are not in the language. They are read whole so that errors name them.
constexpr auto kPairs =
    std::to_array<std::string_view>({"**", "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "<>", ":="});

// Unlike <cctype>'s, these do not depend on the locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Letters are taken in too, so that `2k` is one bad number.
size_t number_length(std::string_view text) {
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool is_exponent_sign =
        (c == '+' || c == '-') && (text[length - 1] == 'e' || text[length - 1] == 'E');
    if (!is_digit(c) && !is_letter(c) && c != '.' && !is_exponent_sign) break;
  }
  return length;
}

Token token_at(std::string_view whole, size_t offset) {
  const std::string_view text = whole.substr(offset);
  const auto token = [&](Token::Kind kind, size_t length) {
    return Token{kind, text.substr(0, length), offset};
  };
  if (is_digit(text[0]) || (text[0] == '.' && text.size() > 1 && is_digit(text[1])))
    return token(Token::Kind::kNumber, number_length(text));
  if (is_letter(text[0])) {
    const auto end = std::ranges::find_if_not(text, [](char c) { return is_letter(c) || is_digit(c); });
    return token(Token::Kind::kName, end - text.begin());
  }
  const Token symbol = token(Token::Kind::kSymbol, std::ranges::count(kPairs, text.substr(0, 2)) ? 2 : 1);
  if (text[0] < '!' || text[0] > '~') throw fault_at(symbol, "only printable ASCII is allowed");
  return symbol;
}

}  // namespace

InputError fault_at(const Token& token, const std::string& problem) {
  if (token.kind == Token::Kind::kEnd) return InputError("at the end: " + problem);
  return InputError("at character " + std::to_string(token.offset + 1) + ": " + problem);
}

std::vector<Token> tokens_of(std::string_view text) {
  std::vector<Token> tokens;
  size_t offset = 0;
  while ((offset = text.find_first_not_of(" \t\r\n", offset)) != std::string_view::npos) {
    tokens.push_back(token_at(text, offset));
    offset += tokens.back().text.size();
  }
  tokens.push_back({Token::Kind::kEnd, {}, text.size()});
  return tokens;
}

}  // namespace attune::expr
