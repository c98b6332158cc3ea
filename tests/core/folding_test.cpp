#include <catch2/catch.hpp>

#include <random>

#include "core/problem.h"

namespace attune {
namespace {

// A Problem's name, from its causal field on.
std::string folded(const std::string& fields) {
  const std::string name = to_string(parse_problem(fields));
  return name.substr(name.find("causal"));
}

TEST_CASE("causal and window conjuncts become built-in masks") {
  CHECK(folded("mask_mod=k<=p") == "causal=1");
  CHECK(folded("mask_mod=k<=q+kv_len-q_len") == "causal=1");
  CHECK(folded("mask_mod=not k>p") == "causal=1");
  CHECK(folded("mask_mod=q>=k") == "causal=1,corner=top-left");
  CHECK(folded("mask_mod=q>=k and q-k<=1024") == "causal=1,corner=top-left,window_left=1024");
  CHECK(folded("mask_mod=0<=p-k<256") == "causal=1,window_left=255");
  CHECK(folded("mask_mod=abs(q-k)<=64") == "causal=0,corner=top-left,window_left=64,window_right=64");
  CHECK(folded("mask_mod=k==p") == "causal=1,window_left=0");
  CHECK(folded("mask_mod=(t0_i32[q]==t0_i32[k])&(k<=p)&(k>i0)") ==
        "causal=1,mask_mod=(t0_i32[q]==t0_i32[k])&(i0<k)");
  CHECK(folded("window_left=9,window_right=5,mask_mod=abs(p-k)<8") ==
        "causal=0,window_left=7,window_right=5");
  CHECK(folded("sink_tokens=4,mask_mod=p-k<8") == "causal=0,window_left=7");
  CHECK(folded("mask_mod=q-k<=536870912") == "causal=0,corner=top-left,window_left=536870912");
}

TEST_CASE("a conjunct stays where a built-in mask would mean something else") {
  for (const std::string fields : {
           "causal=0,mask_mod=(k<=p)|(k<i0)",
           "causal=0,mask_mod=k<p",
           "causal=0,mask_mod=p-k<=i0",
           "causal=0,mask_mod=q-k<=536870913",
           "causal=0,mask_mod=k+2000000000<=q+2000000000",  // Either side can wrap around.
           "causal=1,mask_mod=q-k<8",
           "causal=0,alibi=1,mask_mod=k<=q",
           "causal=0,corner=top-left,chunk=64,mask_mod=k<=p",
           "causal=0,window_left=99,sink_tokens=4,mask_mod=abs(p-k)<8",
           "causal=0,mask_mod=k<=p,block_queries=64,block_keys=64",
       })
    CHECK(folded(fields) == fields);
  CHECK(folded("mask_mod=k<=p and q-k<8") == "causal=1,mask_mod=q-k<8");
}

TEST_CASE("score_mod gives a float, and functions that change nothing are dropped") {
  CHECK(folded("score_mod=q-k") == "causal=0,score_mod=float(q-k)");
  CHECK(folded("score_mod=true") == "causal=0,score_mod=1.0");
  CHECK(folded("score_mod=(score),mask_mod=1<2") == "causal=0");
}

TEST_CASE("a mask that gives a number keeps the keys for which it is not 0") {
  CHECK(folded("mask_mod=t0_u8[b,k]") == "causal=0,mask_mod=bool(t0_u8[b,k])");
  CHECK(folded("mask_mod=t0_u8[b,k] and k<=p") == "causal=1,mask_mod=bool(t0_u8[b,k])");
  CHECK(folded("mask_mod=k<=p and t0_u8[b,k] and t1_f32[k] and p-k<9") ==
        "causal=1,window_left=8,mask_mod=bool(t0_u8[b,k])&bool(t1_f32[k])");
  CHECK(folded("mask_mod=t0_u8[b,k] or k<=p") == "causal=0,mask_mod=bool(t0_u8[b,k])|(k<=p)");
  CHECK(folded("mask_mod=int(f0)") == "causal=0,mask_mod=bool(int(f0))");
  CHECK(folded("mask_mod=q if h else k") == "causal=0,mask_mod=bool(where(bool(h),q,k))");
  CHECK(folded("mask_mod=0.5") == "causal=0");
}

TEST_CASE("a conjunct that is shared without bound folds at once") {
  std::string text = "y0=(k<=p)&(h<2);";
  for (int count = 0; count < 100; ++count) {
    const std::string name = "y" + std::to_string(count);
    text.append("y" + std::to_string(count + 1))
        .append("=")
        .append(name)
        .append("&")
        .append(name)
        .append(";");
  }
  const Problem problem = parse_problem("mask_mod=" + text + "y100");
  CHECK(problem.causal);
  CHECK_FALSE(problem.mask_mod.uses(expr::Op::kKey));
}

struct Point {
  int q, k, q_len, kv_len;

  int p() const { return q + kv_len - q_len; }
};

// It knows only the operations that the random masks below use.
bool mask_keeps(const expr::Graph& graph, const Point& at) {
  std::vector<int> values;
  const auto value_of = [&](const expr::Node& node) -> int {
    const int a = node.arity > 0 ? values[node.slots[0]] : 0, b = node.arity > 1 ? values[node.slots[1]] : 0;
    switch (node.op) {
      case expr::Op::kQuery: return at.q;
      case expr::Op::kKey: return at.k;
      case expr::Op::kPosition: return at.p();
      case expr::Op::kConstant: return node.integer;
      case expr::Op::kAdd: return a + b;
      case expr::Op::kSubtract: return a - b;
      case expr::Op::kAbs: return std::abs(a);
      case expr::Op::kNot: return a == 0;
      case expr::Op::kAnd: return a & b;
      case expr::Op::kOr: return a | b;
      case expr::Op::kLess: return a < b;
      case expr::Op::kLessEqual: return a <= b;
      case expr::Op::kEqual: return a == b;
      case expr::Op::kNotEqual: return a != b;
      default: throw Error("an operation that the test does not know");
    }
  };
  for (const expr::Node& node : graph) values.push_back(value_of(node));
  return graph.empty() || values.back() != 0;
}

// ALiBi's distance, or -1 for a hidden key.
int meaning(const Problem& problem, const Point& at) {
  const int place = problem.corner == Corner::kTopLeft ? at.q : at.p();
  const bool is_sink = at.k < problem.sink_tokens;
  if (problem.causal && at.k > place) return -1;
  if (problem.window_right != kUnbounded && at.k > place + problem.window_right) return -1;
  if (problem.window_left != kUnbounded && at.k < place - problem.window_left && !is_sink) return -1;
  if (problem.chunk != 0 && (place < 0 || at.k / problem.chunk != place / problem.chunk) && !is_sink)
    return -1;
  if (!mask_keeps(problem.mask_mod.graph(), at)) return -1;
  return problem.alibi ? std::abs(place - at.k) : 0;
}

Problem random_problem(std::mt19937& random) {
  const auto below = [&](int count) { return static_cast<int>(random() % count); };
  const auto pick = [&](std::initializer_list<const char*> words) {
    return words.begin()[below(words.size())];
  };
  std::string text;
  for (int terms = 1 + below(3); terms > 0; --terms) {
    // @ is a place, # a number and ? a comparison.
    for (const char c : std::string_view(pick({"k ? @", "@ ? k", "@-k ? #", "k+# ? @", "abs(@-k) ? #",
                                               "# ? abs(k-@)", "not k-@ ? #", "@+k ? #"}))) {
      text += c == '@'   ? pick({"p", "q"})
              : c == '#' ? pick({"-1", "0", "1", "2", "4"})
              : c == '?' ? pick({"<", "<=", "<=", ">", ">=", ">=", "==", "!="})
                         : std::string(1, c);
    }
    if (terms > 1) text += below(8) == 0 ? " or " : " and ";
  }
  return {.causal = below(5) == 0,
          .corner = below(2) == 0 ? Corner::kTopLeft : Corner::kBottomRight,
          .window_left = below(4) == 0 ? below(5) : kUnbounded,
          .window_right = below(5) == 0 ? below(5) : kUnbounded,
          .sink_tokens = below(2) * 2,
          .chunk = below(6) == 0 ? 3 : 0,
          .alibi = below(5) == 0,
          .mask_mod = Expression::parse(text, "mask_mod")};
}

TEST_CASE("folding keeps the meaning of random masks, and is done after one pass") {
  std::mt19937 random(Catch::rngSeed());
  int changed = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const Problem given = random_problem(random), spelled = canonical(given);
    CAPTURE(to_string(given), to_string(spelled));
    REQUIRE(canonical(spelled) == spelled);
    changed += spelled.mask_mod != given.mask_mod;
    int differences = 0;
    for (const auto& [q_len, kv_len] : {std::pair{7, 7}, {4, 9}, {8, 5}}) {
      for (int cell = 0; cell < q_len * kv_len; ++cell) {
        const Point at{cell / kv_len, cell % kv_len, q_len, kv_len};
        differences += meaning(spelled, at) != meaning(given, at);
      }
    }
    REQUIRE(differences == 0);
  }
  CHECK(changed > 200);  // Or the trials would show little.
}

}  // namespace
}  // namespace attune
