#include "core/expression/parser.h"

#include "core/expression/builder.h"
#include "core/expression/syntax.h"
#include "core/expression/words.h"

namespace attune::expr {
namespace {

// Recursive descent. Each rule gives a value of the Builder.
class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokens_of(text)) {}

  Graph function() {
    while (peek().kind == Token::Kind::kName && peek(1).text == "=") definition();
    const int result = conditional();
    if (peek().kind != Token::Kind::kEnd) throw unexpected("an operator");
    return builder_.finish(result);
  }

 private:
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[next_++]; }

  bool accept(std::string_view text) {
    if (peek().text != text) return false;
    ++next_;
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text)) throw unexpected("'" + std::string(text) + "'");
  }

  InputError unexpected(const std::string& wanted) const {
    const std::string found =
        peek().kind == Token::Kind::kEnd ? "" : ", not '" + std::string(peek().text) + "'";
    return fault_at(peek(), "expected " + wanted + found);
  }

  // Every cycle among the rules passes through here, which bounds the stack.
  int nested(int (Parser::*rule)()) {
    if (++depth_ > kMaxNesting)
      throw fault_at(peek(),
                     "nested more than " + std::to_string(kMaxNesting) + " deep; name a part, as in x=...;");
    const int value = (this->*rule)();
    --depth_;
    return value;
  }

  // Blames `token` for what the Builder refuses.
  static int build_at(const Token& token, const auto& build) {
    try {
      return build();
    } catch (const InputError& error) {
      throw fault_at(token, error.what());
    }
  }

  int apply(const Token& token, const Spelling& spelling, std::vector<int> operands) {
    if (spelling.swaps_operands) std::ranges::reverse(operands);
    return build_at(token, [&] { return builder_.apply(spelling.op, operands); });
  }

  void definition() {
    const Token& name = take();
    if (is_reserved(name.text) || shared_.contains(name.text))
      throw fault_at(name, "'" + std::string(name.text) + "' already has a meaning; to compare, write ==");
    expect("=");
    shared_.emplace(name.text, conditional());
    expect(";");
  }

  int conditional() {
    const int value = disjunction();
    if (!accept("if")) return value;
    const int condition = disjunction();
    expect("else");
    return builder_.apply(Op::kWhere, {condition, value, nested(&Parser::conditional)});
  }

  // As in Python, `and` and `or` of numbers give one of the two.
  int logical(Op op, int a, int b) {
    if (builder_.type(a) == Type::kBool && builder_.type(b) == Type::kBool) return builder_.apply(op, {a, b});
    return builder_.apply(Op::kWhere, op == Op::kAnd ? std::vector{a, b, a} : std::vector{a, a, b});
  }

  int disjunction() {
    int value = conjunction();
    while (accept("or")) value = logical(Op::kOr, value, conjunction());
    return value;
  }

  int conjunction() {
    int value = negation();
    while (accept("and")) value = logical(Op::kAnd, value, negation());
    return value;
  }

  int negation() {
    if (!accept("not")) return comparison();
    return builder_.apply(Op::kNot, {builder_.convert(nested(&Parser::negation), Type::kBool)});
  }

  // `a < b < c` is `a < b and b < c`.
  int comparison() {
    int left = infix(Precedence::kOr);
    std::optional<int> all;
    while (const Spelling* spelling = find_spelling(kInfixes, peek().text)) {
      const Token& token = take();
      const int right = infix(Precedence::kOr);
      const int link = apply(token, *spelling, {left, right});
      all = all ? builder_.apply(Op::kAnd, {*all, link}) : link;
      left = right;
    }
    return all.value_or(left);
  }

  int infix(Precedence loosest) {
    int value = unary();
    while (const Spelling* spelling = find_spelling(kInfixes, peek().text)) {
      if (spelling->precedence < loosest) break;
      const Token& token = take();
      value = apply(token, *spelling, {value, infix(tighter_than(spelling->precedence))});
    }
    return value;
  }

  int unary() {
    if (peek(1).kind == Token::Kind::kNumber && peek(2).text != "**" && accept("-"))
      return builder_.add(number_of(take(), /*negated=*/true));
    if (accept("+")) return nested(&Parser::unary);
    const Spelling* prefix = find_spelling(kPrefixes, peek().text);
    if (prefix == nullptr) return power();
    const Token& token = take();
    return apply(token, *prefix, {nested(&Parser::unary)});
  }

  int power() {
    const int base = atom();
    const Token& token = peek();
    if (!accept("**")) return base;
    const int exponent = nested(&Parser::unary);
    return build_at(token, [&] { return builder_.power(base, exponent); });
  }

  int atom() {
    if (peek().kind == Token::Kind::kNumber) return builder_.add(number_of(take(), /*negated=*/false));
    if (peek().kind == Token::Kind::kName && !is_keyword(peek().text)) return named(take());
    if (!accept("(")) throw unexpected("a value");
    const int value = nested(&Parser::conditional);
    expect(")");
    return value;
  }

  int named(const Token& name) {
    if (const auto found = shared_.find(name.text); found != shared_.end()) return found->second;
    if (const auto leaf = leaf_named(name.text)) return builder_.add(*leaf);
    if (const auto type = type_named(name.text)) return builder_.convert(arguments(name, 1).front(), *type);
    if (const Spelling* call = find_spelling(kCalls, name.text))
      return apply(name, *call, arguments(name, call->arity));
    const auto tensor = tensor_named(name.text);
    if (!tensor) throw fault_at(name, unknown_name(name.text, peek().text));
    const std::vector<int> indices = list("[", "]");
    return build_at(name, [&] { return builder_.load(tensor->integer, tensor->element, indices); });
  }

  std::vector<int> arguments(const Token& function, size_t count) {
    std::vector<int> values = list("(", ")");
    if (values.size() == count) return values;
    throw fault_at(function, std::string(function.text) + " takes " + std::to_string(count) +
                                 (count == 1 ? " argument" : " arguments") + ", not " +
                                 std::to_string(values.size()));
  }

  std::vector<int> list(std::string_view open, std::string_view close) {
    expect(open);
    std::vector<int> values;
    while (peek().text != close) {
      values.push_back(nested(&Parser::conditional));
      if (!accept(",")) break;
    }
    expect(close);
    return values;
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
  std::map<std::string_view, int> shared_;
  Builder builder_;
};

}  // namespace

Graph parse_graph(std::string_view text) {
  if (text.size() <= kMaxTextBytes) return Parser(text).function();
  throw InputError("its text has " + std::to_string(text.size()) + " bytes, and the limit is " +
                   std::to_string(kMaxTextBytes));
}

}  // namespace attune::expr
