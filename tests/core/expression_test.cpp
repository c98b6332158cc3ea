#include "core/expression/expression.h"

#include <catch2/catch.hpp>

#include <bit>
#include <cmath>
#include <future>
#include <random>
#include <set>

#include "core/expression/builder.h"
#include "core/expression/constants.h"
#include "core/expression/parser.h"
#include "core/expression/printer.h"
#include "core/problem.h"

namespace attune {
namespace {

using Catch::Contains;
using expr::Op;

Expression parsed(const std::string& text) { return Expression::parse(text, "f"); }
std::string text_of(const std::string& text) { return parsed(text).text(); }

std::string repeated(const std::string& part, int count) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

void check_texts(std::initializer_list<std::pair<const char*, const char*>> pairs) {
  for (const auto& [given, canonical] : pairs) {
    CAPTURE(given);
    CHECK(text_of(given) == canonical);
    CHECK(parsed(canonical).graph() == parsed(given).graph());
  }
}

// Databases and packs store these texts, so they may never change.
TEST_CASE("a function has one text") {
  check_texts({{" q >= k ", "k<=q"},
               {"q > k and not b == 0 or h != 1", "(k<q)&~(b==0)|(h!=1)"},
               {"0 <= p - k < 256", "x0=p-k;(0<=x0)&(x0<256)"},
               {"far = q - k; unused = h * h; far * far", "x0=q-k;x0*x0"},
               {"right = k + 1; left = q + 1; left * right", "(q+1)*(k+1)"},
               {"score if k < kv_len - q_len else -inf", "where(k<kv_len-q_len,score,-inf)"},
               {"score + f7 * (k - q) * i0", "score+f7*float(k-q)*float(i0)"},
               {"q / 2 + (q < k)", "float(q)/2.0+float(q<k)"},
               {"(q < k) + (h < 2)", "int(q<k)+int(h<2)"},
               {"t0_i64[b, q] == t0_i64[b, k,]", "t0_i64[b,q]==t0_i64[b,k]"},
               {"t7_bf16[] * t1_bool[-1, q < k]", "t7_bf16[]*float(t1_bool[-1,int(q<k)])"},
               {"q - (k - 1) - -2 * -h", "q-(k-1)--2*-h"},
               {"true & (q < k) | false", "q<k"},
               {"q or k", "where(bool(q),q,k)"},
               {"+q", "q"},
               {"30 * tanh(score / 30)", "softcap(score,30.0)"},
               {"tanh(score / f0) * f0", "softcap(score,f0)"},
               {"tanh(score / f0) * f1", "tanh(score/f0)*f1"},
               {"q ** 5", "x0=q*q;x0*x0*q"},
               {"q ** -2", "x0=float(q);1.0/(x0*x0)"},
               {"2 ** -h", "exp2(float(-h))"},
               {"10 ** score", "exp2(score*log2(10.0))"},
               {"exp(1)", "exp(1.0)"},
               {"log(0) + sqrt(0)", "log(0.0)+sqrt(0.0)"},
               {"unused = t0_f32[h]; score * t1_f32[h] ** 0", "score*1.0"}});
  CHECK_FALSE(parsed(""));
  CHECK(Expression().text().empty());
  CHECK(Expression().graph().empty());
  CHECK(parsed("abs(score)").uses(Op::kScore));
  CHECK_FALSE(parsed("x=score;q").uses(Op::kScore));
}

TEST_CASE("constants follow Python's rules and precedence") {
  check_texts({{"-7 // 2", "-4"},
               {"7 // -2", "-4"},
               {"-7 // -2", "3"},
               {"-8 // 2", "-4"},
               {"-7 % 3", "2"},
               {"7 % -3", "-2"},
               {"-7 % -3", "-1"},
               {"-6 % 3", "0"},
               {"7 / 2", "3.5"},
               {"-7.5 // 2", "-4.0"},
               {"-7.5 % 2", "0.5"},
               {"7.5 % -2", "-0.5"},
               {"1 // 0.1", "9.0"},
               {"1 % 0.1", "0.09999999"},
               {"-1 // inf", "-1.0"},
               {"1 % inf", "1.0"},
               {"-2 ** 2", "-4"},
               {"2 ** 3 ** 2", "512"},
               {"2 ** -2", "0.25"},
               {"3 ** 2.0", "9.0"},
               {"5 ** 0", "1"},
               {"10 - 3 - 2", "5"},
               {"2 * 7 // 4 % 2", "1"},
               {"1 + 2 << 3 - 1", "12"},
               {"1 | 6 ^ 3 & 5 << 1", "5"},
               {"-9 >> 1", "-5"},
               {"~5 + 1", "-5"},
               {"2 & 3 == 2", "true"},
               {"3 > 2 > 1", "true"},
               {"1 < 3 < 2", "false"},
               {"not 1 == 2", "true"},
               {"true or true and false", "true"},
               {"2 and 3", "3"},
               {"0 or 4", "4"},
               {"1 if false else 2 if true else 3", "2"},
               {"true + true", "2"},
               {"int(-2.7)", "-2"},
               {"floor(-2.5)", "-3.0"},
               {"bool(0.1)", "true"},
               {"min(2, 1.5) + max(-1, -2) + abs(-3)", "3.5"}});
}

TEST_CASE("constants have 32 bits, and every int operation has a result") {
  check_texts({{"-2147483648", "-2147483648"},
               {"2147483647 + 1", "-2147483648"},
               {"abs(-2147483648)", "-2147483648"},
               {"-2147483648 // -1", "-2147483648"},
               {"65536 * 65536", "0"},
               {"5 // 0", "0"},
               {"5 % 0", "0"},
               {"1 << 32", "0"},
               {"-5 >> 99", "-1"},
               {"3 << -1", "3"},
               {"~true", "false"},
               {"int(inf)", "2147483647"},
               {"int(-1e20)", "-2147483648"},
               {"float(16777217)", "16777216.0"},
               {"-3.4028234663852886e+38", "-3.4028235e+38"},
               {"1e-45", "1e-45"},
               {"score * 0.0 + score * -0.0", "score*0.0+score*-0.0"},
               {"-1 / 0", "-inf"}});
}

TEST_CASE("a bad function is refused with the place and the cause") {
  const std::pair<const char*, const char*> faults[] = {
      {"q + sin(k)", "f: at character 5: unknown function 'sin'; the functions are abs, floor,"},
      {"kv_idx < 4", "at character 1: unknown name 'kv_idx'; the names are score, b, h, q, k, p,"},
      {"f8", "unknown name 'f8'"},
      {"t8_f32[q]", "unknown tensor 't8_f32'; a tensor is t0 to t7"},
      {"t0_f64[q]", "unknown tensor 't0_f64'"},
      {"t0_f32[q,q,q,q,q]", "a tensor has at most 4 axes"},
      {"t0_f32[q/2]", "an index cannot be a float"},
      {"t0_f32 + 1", "at character 8: expected '[', not '+'"},
      {"q<k && b<1", "at character 5: expected an operator, not '&&'"},
      {"q @ k", "expected an operator, not '@'"},
      {"q +", "at the end: expected a value"},
      {" ", "at the end: expected a value"},
      {"(q", "at the end: expected ')'"},
      {"q if k", "expected 'else'"},
      {"min(q)", "min takes 2 arguments, not 1"},
      {"int()", "int takes 1 argument, not 0"},
      {"score & 1", "at character 7: a bitwise operator cannot take a float"},
      {"q ** k", "at character 3: a power needs a constant positive base"},
      {"q ** 65", "a constant whole exponent from -64 to 64"},
      {"q = k", "'q' already has a meaning; to compare, write =="},
      {"x=1; x=2; x", "at character 6: 'x' already has a meaning"},
      {"x=x+1; x", "unknown name 'x'"},
      {"2147483648", "2147483648 does not fit in a 32-bit int"},
      {"-2147483649", "-2147483649 does not fit in a 32-bit int"},
      {"1e39", "1e39 does not fit in a 32-bit float"},
      {"2k", "'2k' is not a decimal number"},
      {"inf - inf", "at character 5: the result is NaN"},
      {"inf % 2", "at character 5: the result is NaN"},
      {"score + sqrt(-1)", "at character 9: a negative number has no square root"},
      {"log(1 - 2)", "a negative number has no logarithm"},
      {"log2(-inf)", "a negative number has no logarithm"},
      {"score + 1.0 % 0", "at character 13: // and % of floats cannot divide by 0"},
      {"score // -0.0", "// and % of floats cannot divide by 0"},
      {"nan", "unknown name 'nan'"},
      {"q \xe2\x89\xa4 k", "at character 3: only printable ASCII"}};
  for (const auto& [text, message] : faults) CHECK_THROWS_WITH(parsed(text), Contains(message));
  CHECK_THROWS_WITH(Expression::of({expr::float_constant(NAN)}), Contains("nan"));
}

TEST_CASE("a function is taken up to each limit, and refused past it") {
  CHECK(text_of("q" + repeated(" ", expr::kMaxTextBytes - 1)) == "q");
  CHECK_THROWS_WITH(parsed("q" + repeated(" ", expr::kMaxTextBytes)),
                    Contains("8193 bytes, and the limit is 8192"));

  CHECK(parsed("q" + repeated("+q", expr::kMaxNodes - 1)).graph().size() == expr::kMaxNodes);
  CHECK_THROWS_WITH(parsed("q" + repeated("+q", expr::kMaxNodes)), Contains("257 values and operations"));
  CHECK_THROWS_WITH(parsed("q" + repeated("+q", 4000)), Contains("the limit is 256"));

  const std::pair<const char*, const char*> nests[] = {
      {"(", ")"}, {"abs(", ")"}, {"t0_u8[", "]"},      {"-", ""},
      {"+", ""},  {"not ", ""},  {"1 if b else ", ""}, {"2**", ""}};
  for (const auto& [open, close] : nests) {
    const auto nest = [&](int depth) { return repeated(open, depth) + "q" + repeated(close, depth); };
    CAPTURE(open);
    CHECK_NOTHROW(parsed(nest(expr::kMaxNesting)));
    CHECK_THROWS_WITH(parsed(nest(expr::kMaxNesting + 1)), Contains("nested more than 32 deep"));
    CHECK_THROWS_WITH(parsed(nest(600)), Contains("nested more than 32 deep"));
  }

  // The canonical text writes a constant out at each use.
  std::string wide = "c=-2147483647;q";
  for (int count = 0; count < 250; ++count) {
    const std::string last = count == 0 ? "q" : "y" + std::to_string(count - 1);
    wide.replace(wide.rfind(';') + 1, std::string::npos,
                 "y" + std::to_string(count) + "=t0_i32[c,c,c," + last + "];y" + std::to_string(count));
  }
  CHECK_THROWS_WITH(parsed(wide), Contains("its canonical text has"));
}

TEST_CASE("a deep or much shared function has a short text that can be read back") {
  const std::string step = GENERATE("-(k-@)", "@*@");
  std::string text = "y0=q;";
  for (int count = 1; count <= 120; ++count) {
    text += "y" + std::to_string(count) + "=";
    for (const char c : step) text += c == '@' ? "y" + std::to_string(count - 1) : std::string(1, c);
    text += ";";
  }
  const Expression function = parsed(text + "y120");
  CHECK(function.graph().size() > 120);
  CHECK(function.text().size() < 16 * function.graph().size());
  CHECK(expr::parse_graph(function.text()) == function.graph());
}

expr::Graph random_graph(std::mt19937& random) {
  const auto below = [&](size_t count) { return static_cast<int>(random() % count); };
  expr::Builder builder;
  std::vector<int> values;
  for (const char* leaf : {"score", "b", "h", "q", "k", "p", "q_len", "kv_len", "f3", "i7", "true", "-1",
                           "-2147483648", "0.0", "-0.0", "-inf"})
    values.push_back(builder.add(parsed(leaf).graph().back()));
  // Recent values are likelier, which makes the graph deep.
  const auto any = [&] { return values[values.size() - 1 - below(below(2) == 0 ? 3 : values.size())]; };
  const auto first = static_cast<int>(Op::kConstant), last = static_cast<int>(Op::kSoftcap);
  const auto make = [&](Op op) {
    if (op == Op::kConstant)
      return builder.add(expr::float_constant(std::bit_cast<float>(uint32_t(random()))));
    if (op == Op::kScalar) return builder.convert(any(), expr::Type::kInt);
    if (op == Op::kConvert) return builder.convert(any(), static_cast<expr::Type>(below(3)));
    std::vector<int> operands(op == Op::kLoad ? below(5) : op == Op::kWhere ? 3 : op < Op::kAdd ? 1 : 2);
    std::ranges::generate(operands, any);
    if (op != Op::kLoad) return builder.apply(op, operands);
    const auto element = static_cast<expr::Element>(below(7));
    return builder.load(below(8), element, operands);
  };
  for (int steps = below(100); steps > 0; --steps) {
    try {
      values.push_back(make(static_cast<Op>(first + below(last - first + 1))));
    } catch (const InputError&) {
      continue;  // The operands did not suit the operation.
    }
  }
  return builder.finish(values.back());
}

TEST_CASE("random functions come back from their text") {
  std::mt19937 random(Catch::rngSeed());
  std::set<Op> seen;
  for (int trial = 0; trial < 1000; ++trial) {
    const expr::Graph graph = random_graph(random);
    const std::string text = expr::print_graph(graph);
    CAPTURE(text);
    const expr::Graph back = expr::parse_graph(text);
    REQUIRE(back == graph);
    REQUIRE(expr::print_graph(back) == text);
    REQUIRE(std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; }));
    for (const expr::Node& node : graph) seen.insert(node.op);
  }
  CHECK(seen.size() == static_cast<size_t>(Op::kSoftcap) + 1);
}

TEST_CASE("threads that parse one function share it") {
  const auto parse_many = [] {
    std::vector<const std::string*> texts(200);
    for (size_t number = 0; number < texts.size(); ++number)
      texts[number] = &parsed("k % " + std::to_string(number)).text();
    return texts;
  };
  auto other = std::async(std::launch::async, parse_many);
  const auto own = parse_many();
  CHECK(own == other.get());
  CHECK(*own[7] == "k%7");
}

TEST_CASE("two functions name their captures together") {
  const Captures captures = captures_of(parsed("score * f2 + t1_f16[h, q - k]"), parsed("t3_i64[] < k + i0"));
  const Captures expected{{std::nullopt, Captures::Tensor{expr::Element::kF16, 2}, std::nullopt,
                           Captures::Tensor{expr::Element::kI64, 0}},
                          {false, false, true},
                          {true}};
  CHECK(captures.tensors == expected.tensors);
  CHECK(captures.floats == expected.floats);
  CHECK(captures.ints == expected.ints);
  CHECK_THROWS_WITH(captures_of(parsed("t0_f32[q]"), parsed("t0_bool[q]")),
                    "the tensor t0 is read both as f32 of rank 1 and as bool of rank 1");
  CHECK_THROWS_WITH(captures_of(parsed("t0_f32[q] + t0_f32[q, k]"), {}), Contains("f32 of rank 2"));
}

TEST_CASE("a Problem's name holds its functions") {
  const Problem problem =
      parse_problem("mask_mod=d = q - k; t0_u8[b, min(d, 7)] == d,causal=1,score_mod=softcap(score, f0)");
  const std::string name =
      "dtype=bf16,head_dim=128,head_dim_v=128,kv=packed,causal=1,score_mod=softcap(score,f0),"
      "mask_mod=x0=q-k;t0_u8[b,min(x0,7)]==x0";
  CHECK(to_string(problem) == name);
  CHECK(parse_problem(name) == problem);
  CHECK_THROWS_WITH(parse_problem("mask_mod=q<"), "mask_mod: at the end: expected a value");
  CHECK_THROWS_WITH(validate(Problem{.mask_mod = parsed("q&k")}), Contains("mask_mod must give a bool"));
  CHECK_THROWS_WITH(parse_problem("mask_mod=k<=q and score>0"), "mask_mod cannot use the score");
}

TEST_CASE("a Problem's errors name the function or the side of a block") {
  const std::string longest = "q" + repeated("+q", expr::kMaxNodes - 1);
  for (const std::string key : {"score_mod", "mask_mod"}) {
    CHECK_THROWS_WITH(parse_problem(std::string(key).append("=").append(longest)),
                      key + ": it has 257 values and operations, and the limit is 256");
  }
  CHECK_THROWS_WITH(parse_problem("block_queries=128"), "a block map needs block_keys too");
  CHECK_THROWS_WITH(parse_problem("block_keys=128"), "a block map needs block_queries too");
  CHECK_THROWS_WITH(parse_problem("block_queries=16,block_keys=64"),
                    "block_queries must be from 32 to 1048576, not 16");
  CHECK_THROWS_WITH(parse_problem("block_queries=64,block_keys=96"),
                    "block_keys must be a power of two, not 96");
}

}  // namespace
}  // namespace attune
