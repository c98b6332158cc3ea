#include "core/expression/words.h"

#include <charconv>
#include <limits>

#include "core/expression/constants.h"
#include "core/expression/syntax.h"

namespace attune::expr {
namespace {

template <class T>
T read_number(const Token& token, const std::string& text, const char* type) {
  T value{};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (end != last) throw fault_at(token, "'" + text + "' is not a decimal number");
  if (error != std::errc()) throw fault_at(token, text + " does not fit in a 32-bit " + type);
  return value;
}

template <class Enum>
std::optional<Enum> enum_named(std::string_view name) {
  const auto names = enum_names(Enum{});
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

bool is_digit_below(char c, int limit) { return c >= '0' && c < '0' + limit; }

std::string listed(std::span<const Spelling> table) {
  std::string text;
  for (const Spelling& spelling : table) text.append(spelling.text).append(", ");
  return text;
}

}  // namespace

Node number_of(const Token& token, bool negated) {
  const std::string text = (negated ? "-" : "") + std::string(token.text);
  if (text.find_first_of(".eE") == std::string::npos)
    return int_constant(read_number<int32_t>(token, text, "int"));
  return float_constant(read_number<float>(token, text, "float"));
}

std::optional<Node> leaf_named(std::string_view name) {
  if (const Spelling* leaf = find_spelling(kLeaves, name))
    return Node{.op = leaf->op, .type = leaf->op == Op::kScore ? Type::kFloat : Type::kInt};
  if (name == "inf") return float_constant(std::numeric_limits<float>::infinity());
  if (name == "true" || name == "false") return bool_constant(name == "true");
  if (name.size() != 2 || (name[0] != 'f' && name[0] != 'i') || !is_digit_below(name[1], kMaxScalars))
    return std::nullopt;
  return Node{
      .op = Op::kScalar, .type = name[0] == 'f' ? Type::kFloat : Type::kInt, .integer = name[1] - '0'};
}

std::optional<Node> tensor_named(std::string_view name) {
  if (name.size() < 3 || name[0] != 't' || !is_digit_below(name[1], kMaxTensors) || name[2] != '_')
    return std::nullopt;
  const auto element = enum_named<Element>(name.substr(3));
  if (!element) return std::nullopt;
  return Node{.op = Op::kLoad, .type = type_of(*element), .element = *element, .integer = name[1] - '0'};
}

std::optional<Type> type_named(std::string_view name) { return enum_named<Type>(name); }

bool is_keyword(std::string_view name) {
  return name == "and" || name == "or" || name == "not" || name == "if" || name == "else";
}

bool is_reserved(std::string_view name) {
  return is_keyword(name) || leaf_named(name) || tensor_named(name) || type_named(name) ||
         find_spelling(kCalls, name) != nullptr;
}

std::string unknown_name(std::string_view name, std::string_view next) {
  const std::string quoted = " '" + std::string(name) + "'; ";
  if (next == "(")
    return "unknown function" + quoted + "the functions are " + listed(kCalls) + "bool, int and float";
  if (next == "[") {
    std::string elements;
    for (const std::string_view element : enum_names(Element{})) elements.append(" _").append(element);
    return "unknown tensor" + quoted + "a tensor is t0 to t" + std::to_string(kMaxTensors - 1) +
           " followed by one of" + elements;
  }
  const std::string last = std::to_string(kMaxScalars - 1);
  return "unknown name" + quoted + "the names are " + listed(kLeaves) + "inf, true, false, f0 to f" + last +
         " and i0 to i" + last;
}

}  // namespace attune::expr
