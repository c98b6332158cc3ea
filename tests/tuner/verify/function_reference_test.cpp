#include "tuner/verify/function_reference.h"

#include <catch2/catch.hpp>

#include <cmath>
#include <set>

#include "core/feature_args.h"
#include "tuner/verify/cases.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/made_up_functions.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/random_functions.h"
#include "tuner/verify/reference.h"

namespace attune {
namespace {

using expr::Element;

constexpr Pair kPair{.sequence = 1, .head = 2, .query = 3, .key = 10, .lengths = {4, 20}};

// t0 is [[1, 2, 3], [4, 5, 6]], and the scalars are 0, so that nothing is folded.
FunctionResult result_of(const std::string& text, double score = 0, double noise = 0) {
  const Expression function = Expression::parse(text, "the test");
  FunctionValues values({});
  values.tensors[0].emplace(Element::kI32, std::vector{2, 3}, 0).values = {1, 2, 3, 4, 5, 6};
  return FunctionReference(function, values)(kPair, score, noise);
}

Problem small(const std::string& keys) { return parse_problem("head_dim=32,head_dim_v=32," + keys); }

// What a perfect kernel would write.
Results rounded_reference(const Inputs& inputs) {
  Results results;
  for (const Row& row : inputs.rows()) {
    results[row] = reference(inputs, row);
    for (double& channel : results[row].o) channel = round_to(inputs.problem().output_dtype(), channel);
  }
  return results;
}

TEST_CASE("the reference's integers follow Python's rules, and wrap around") {
  const auto [text, expected] = GENERATE(table<std::string, double>({
      {"b*1000+h*100+q*10+k", 1240},
      {"p*10000+q_len*100+kv_len", 190420},
      {"(q-k)//2", -4},
      {"(q-k)%4", 1},
      {"k//-q", -4},
      {"k%-q", -2},
      {"(q-k)//-2", 3},
      {"k//i0", 0},
      {"k%i0", 0},
      {"(i0-2147483647-1)//(i0-1)", -2147483648.0},
      {"k*1073741824", -2147483648.0},
      {"(q-k)>>1", -4},
      {"(q-k)>>k*4", -1},
      {"q<<k*4", 0},
      {"q<<-k", 3},
      {"~k&15|q^1", 7},
      {"int(float(q-k)/2.0)", -3},
      {"int(k*1e10)", 2147483647},
      {"int(sqrt(f0-1.0))", 0},
      {"float(q-k)//2.0", -4},
      {"float(q-k)%2.5", 0.5},
      {"float(k+16777207)", 16777216},
      {"bool(k&4) or not q<k", 0},
      {"t0_i32[b,h]", 6},
      {"t0_i32[-b-1,-h]", 2},
      {"t0_i32[k,-k]", 4},
  }));
  CAPTURE(text);
  CHECK(result_of(text).value == expected);
}

TEST_CASE("the reference divides floats by Python's rule, though the quotient rounds to a whole number") {
  const auto [text, expected] = GENERATE(table<std::string, double>({
      {"k//0.1", 99},
      {"-k//-0.1", 99},
      {"-k//0.1", -100},
      {"k%0.1", std::fmod(10.0, double{0.1F})},
      {"-k%0.1", double{0.1F} - std::fmod(10.0, double{0.1F})},
      {"-k//inf", -1},
      {"k%inf", 10},
  }));
  CAPTURE(text);
  const FunctionResult result = result_of(text);
  CHECK(result.least == expected);
  CHECK(result.most == expected);
}

TEST_CASE("a score that is cut off has a slope of 0, even under a root or a logarithm") {
  for (const double score : {-1.0, 0.0}) {
    CHECK(result_of("sqrt(max(score,0))", score).slope == 0);
    CHECK(result_of("sqrt(-min(-score,0))", score).slope == 0);
    CHECK(result_of("exp2(log2(where(0<score,score,0))*1.5)", score).slope == 0);
  }
  CHECK(result_of("sqrt(abs(score))", 0).slope == 0);
  CHECK(result_of("sqrt(max(score,0))", 4).slope == 0.25);
  CHECK(result_of("exp2(log2(where(0<score,score,0))*1.5)", 4).slope == Approx(3));
}

TEST_CASE("a step takes its operand as float32 has it") {
  // In float64 the product is above 1.
  const FunctionResult result = result_of("k*0.1<=1.0");
  CHECK((result.least == 1 && result.most == 1));
}

TEST_CASE("a step that an approximation or the score's error could move has both outcomes") {
  const FunctionResult bucket = result_of("floor(log2(k-2.0))");
  CHECK((bucket.least == 2 && bucket.most == 3));
  CHECK(result_of("floor(log2(k-1.0))").least == 3);
  CHECK(result_of("floor((k-1)/3)").least == 3);
  CHECK(result_of("max(score,0.0)", 1e-7, 1e-6).slope_noise == 1);
  CHECK(result_of("max(score,0.0)", 1e-5, 1e-6).slope_noise == 0);
}

TEST_CASE("random functions have every operation and element, and slopes that match differences") {
  constexpr Shape kShape{2, 3, 1, 40, 90};
  constexpr double kStep = 1e-6;
  std::set<expr::Op> operations;
  std::set<Element> elements;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Dice dice(seed);
    const auto [score_mod, mask_mod] = random_functions(dice);
    CAPTURE(score_mod.text());
    for (const Expression& function : {score_mod, mask_mod}) {
      for (const expr::Node& node : function.graph()) {
        operations.insert(node.op);
        if (node.op == expr::Op::kLoad) elements.insert(node.element);
      }
    }
    const FunctionValues values =
        hostile_values({.score_mod = score_mod, .mask_mod = mask_mod}, kShape, dice);
    FunctionReference function(score_mod, values);
    for (const Pair& pair : sample_pairs(kShape, 12)) {
      const double score = dice.uniform(-4, 4), above = function(pair, score + kStep).value;
      if (above == -INFINITY) continue;
      CHECK(function(pair, score).slope ==
            Approx((above - function(pair, score - kStep).value) / (2 * kStep)).margin(1e-6));
    }
  }
  CHECK(operations.size() == static_cast<size_t>(expr::Op::kSoftcap) + 1);
  CHECK(elements.size() == enum_names(Element{}).size());
}

TEST_CASE("functions give the same reference as the built-in features that they spell") {
  const Problem built_in = small("causal=1,window_left=9,softcap=1,alibi=1");
  const Problem spelled =
      small("mask_mod=k<=p+i0 and p-k<=i1,score_mod=softcap(score,f0)-t0_f32[h]*abs(p-k)");
  Inputs one(built_in, 2, 1, {{7, 30}}), other(spelled, 2, 1, {{7, 30}});
  one.randomize(1);
  other.randomize(1);
  one.scalars.softcap = other.functions.floats[0] = 3;
  other.functions.ints = {0, 9};
  other.functions.tensors[0].emplace(Element::kF32, std::vector{2}, 0.25);
  std::ranges::fill(one.alibi_slopes.all(), 0.25);
  for (const Row& row : one.rows()) {
    CHECK(reference(other, row).lse == Approx(reference(one, row).lse).epsilon(1e-12));
    CHECK_THAT(reference(other, row).o, Catch::Approx(reference(one, row).o).margin(1e-12));
  }
}

TEST_CASE("a hidden block is not seen, and a full one does not ask the mask") {
  Inputs inputs(small("mask_mod=k%4==0,block_queries=32,block_keys=32"), 1, 1, {{33, 100}});
  inputs.functions.block_map = {Element::kU8, {1, 1, 2, 3}, 0};
  inputs.functions.block_map.values = {0, 7, 2, 0, 0, 0};
  // The last block's state stands for the 4 keys past the map too.
  CHECK(reference(inputs, {0, 31, 0}).lse == Approx(std::log(8 + 32 + 4)));
  CHECK(reference(inputs, {0, 32, 0}).lse == -INFINITY);
}

TEST_CASE("made-up values keep users' functions well conditioned, and a wrong result still fails") {
  const std::string keys =
      GENERATE("mask_mod=t0_i64[b,q]==t0_i64[b,k]", "mask_mod=k<=q or k<t0_i32[b]",
               "score_mod=score-t0_f32[h]*abs(q-k)", "score_mod=score+t0_bf16[h,k-q+kv_len]",
               "score_mod=softcap(score,f0)", "score_mod=max(score,0.0)**2",
               "score_mod=score/t0_f16[h]+log(t1_f32[k])", "score_mod=score if k%3!=0 else -inf",
               "causal=1,score_mod=score-log(1.0+p-k)");
  const Problem problem = small(keys);
  for (Planted planted : {Planted::kEdges, Planted::kLateMaximum}) {
    CAPTURE(keys, planted);
    const Inputs inputs = make_inputs({.problem = problem, .keys_per_block = 32},
                                      {.heads_q = 2, .lengths = {{70, 100}, {3, 200}}, .planted = planted});
    const Accuracy right = compare(inputs, rounded_reference(inputs));
    CHECK(right.passed());
    CHECK(right.leeway < 1e-3);
    // Without its functions.
    Inputs plain({.head_dim = 32, .head_dim_v = 32, .causal = problem.causal}, 2, 1, inputs.lengths());
    for (const auto& [sequence, position, head] : inputs.rows())
      std::ranges::copy(inputs.q(sequence, position, head), plain.q(sequence, position, head).begin());
    for (int sequence = 0; sequence < 2; ++sequence) {
      for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
        std::ranges::copy(inputs.k(sequence, key, 0), plain.k(sequence, key, 0).begin());
        std::ranges::copy(inputs.v(sequence, key, 0), plain.v(sequence, key, 0).begin());
      }
    }
    CHECK_FALSE(compare(inputs, rounded_reference(plain)).passed());
  }
}

TEST_CASE("random functions leave a kernel next to no leeway") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const auto [score_mod, mask_mod] = random_functions(dice);
    const Problem problem{.head_dim = 32, .head_dim_v = 32, .score_mod = score_mod, .mask_mod = mask_mod};
    CAPTURE(to_string(problem));
    const Inputs inputs = make_inputs({.problem = problem, .keys_per_block = 32},
                                      {.heads_q = 2, .lengths = {{9, 70}}, .seed = seed});
    CHECK(compare(inputs, rounded_reference(inputs)).leeway < 5e-4);
  }
}

TEST_CASE("a timed block map follows the mask, or keeps its share") {
  const Shape shape{2, 4, 4, 1024, 1024};
  const auto count = [](const HostArray& map, BlockState state) {
    return std::ranges::count(map.values, static_cast<double>(state));
  };
  const HostArray causal =
      plausible_values(small("mask_mod=k<=q,block_queries=128,block_keys=128"), shape).block_map;
  CHECK(count(causal, BlockState::kPartial) == 8);
  CHECK(count(causal, BlockState::kFull) == 28);
  const Problem unmasked = small("block_queries=32,block_keys=32");
  CHECK(count(plausible_values(unmasked, shape).block_map, BlockState::kFull) == 256);
  CHECK(count(block_map_keeping(unmasked, shape, 0.15), BlockState::kFull) == 154);
}

}  // namespace
}  // namespace attune
