#include "core/expression/printer.h"

#include <charconv>

#include "core/expression/syntax.h"
#include "core/fields.h"

namespace attune::expr {
namespace {

// A part this deep gets a name. One operation adds at most two levels, as in `-(...)`.
constexpr int kNamedDepth = 16;
static_assert(kNamedDepth + 2 <= kMaxNesting);

struct Phrase {
  std::string text;
  Precedence precedence = Precedence::kAtom;
  int depth = 0;  // As the parser counts it.
};

// The shortest text that reads back as the same float, and not as an int.
std::string float_text(float value) {
  std::array<char, 32> buffer{};
  const std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

Phrase constant(const Node& node) {
  if (node.type == Type::kBool) return {node.integer != 0 ? "true" : "false"};
  const std::string text = node.type == Type::kInt ? std::to_string(node.integer) : float_text(node.real);
  return text[0] == '-' ? Phrase{text, Precedence::kUnary, 1} : Phrase{text};
}

// In parentheses, if it binds less tightly than `loosest`.
Phrase bound(const Phrase& phrase, Precedence loosest) {
  if (phrase.precedence >= loosest) return phrase;
  return {"(" + phrase.text + ")", Precedence::kAtom, phrase.depth + 1};
}

Phrase bracketed(const std::string& opening, std::span<const Phrase> items, char closing) {
  Phrase phrase{opening};
  for (const Phrase& item : items) {
    phrase.text.append(&item == items.data() ? "" : ",").append(item.text);
    phrase.depth = std::max(phrase.depth, item.depth + 1);
  }
  phrase.text += closing;
  return phrase;
}

Phrase infix(const Spelling& spelling, const Phrase& a, const Phrase& b) {
  const Phrase left = bound(a, spelling.precedence);
  const Phrase right = bound(b, tighter_than(spelling.precedence));
  return {left.text + std::string(spelling.text) + right.text, spelling.precedence,
          std::max(left.depth, right.depth)};
}

Phrase phrase_of(const Node& node, std::span<const Phrase> operands) {
  if (const Spelling* leaf = find_spelling(kLeaves, node.op)) return {std::string(leaf->text)};
  if (const Spelling* spelling = find_spelling(kInfixes, node.op))
    return infix(*spelling, operands[0], operands[1]);
  if (const Spelling* call = find_spelling(kCalls, node.op))
    return bracketed(std::string(call->text) + "(", operands, ')');
  if (const Spelling* prefix = find_spelling(kPrefixes, node.op)) {
    const Phrase operand = bound(operands[0], Precedence::kUnary);
    return {std::string(prefix->text) + operand.text, Precedence::kUnary, operand.depth + 1};
  }
  const std::string number = std::to_string(node.integer);
  switch (node.op) {
    case Op::kScalar: return {(node.type == Type::kFloat ? "f" : "i") + number};
    case Op::kLoad: return bracketed("t" + number + "_" + to_string(node.element) + "[", operands, ']');
    case Op::kConvert: return bracketed(to_string(node.type) + "(", operands, ')');
    default: return constant(node);
  }
}

}  // namespace

std::string print_graph(const Graph& graph) {
  if (graph.empty()) return {};
  std::vector<int> uses(graph.size());
  for (const Node& node : graph) {
    for (const int operand : node.operands()) ++uses[operand];
  }
  std::string definitions;
  int names = 0;
  std::vector<Phrase> phrases;
  for (const Node& node : graph) {
    std::vector<Phrase> operands;
    for (const int operand : node.operands()) operands.push_back(phrases[operand]);
    Phrase phrase = phrase_of(node, operands);
    const int count = uses[phrases.size()];
    if (node.arity > 0 && (count > 1 || (count == 1 && phrase.depth >= kNamedDepth))) {
      const std::string name = "x" + std::to_string(names++);
      definitions.append(name).append("=").append(phrase.text).append(";");
      phrase = {name};
    }
    phrases.push_back(std::move(phrase));
  }
  return definitions + phrases.back().text;
}

}  // namespace attune::expr
