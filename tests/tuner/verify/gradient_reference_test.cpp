#include "tuner/verify/gradient_reference.h"

#include <catch2/catch.hpp>

#include <cmath>
#include <numeric>

#include "tuner/verify/elements.h"
#include "tuner/verify/gradient_accuracy.h"
#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/random_cases.h"
#include "tuner/verify/row_scores.h"

namespace attune {
namespace {

using Catch::Contains;

Inputs unit_normal(const std::string& problem, Case spec) {
  spec.planted = Planted::kNothing;
  return make_inputs({.problem = parse_problem(problem + ",pass=backward")}, spec);
}

Gradients values_of(const Inputs& inputs, Forward forward) {
  Gradients gradients = zero_gradients(inputs);
  for (const auto& [gradient, rows] : reference_gradients(inputs, gradients, forward)) {
    for (const auto& [row, sum] : rows) gradients[gradient][row] = sum.values;
  }
  return gradients;
}

// What a perfect kernel would write.
Gradients rounded_gradients(const Inputs& inputs) {
  Gradients gradients = values_of(inputs, Forward::kGiven);
  for (Gradient gradient : {Gradient::kQ, Gradient::kK, Gradient::kV}) {
    for (auto& [row, values] : gradients[gradient]) {
      for (double& value : values) value = round_to(inputs.problem().dtype, static_cast<float>(value));
    }
  }
  return gradients;
}

// The scalar whose gradients by O and LSE are dO and dLSE.
double loss(const Inputs& inputs) {
  double sum = 0;
  for (const Row& row : inputs.rows()) {
    const RowResult result = reference(inputs, row);
    sum = std::inner_product(result.o.begin(), result.o.end(), inputs.upstream(row).d_o.begin(), sum);
    if (std::isfinite(result.lse)) sum += result.lse * inputs.upstream(row).d_lse;
  }
  return sum;
}

std::span<float> input_of(Inputs& inputs, Gradient gradient, const Row& row) {
  const auto [sequence, position, head] = row;
  if (gradient == Gradient::kQ) return inputs.q(sequence, position, head);
  if (gradient == Gradient::kK) return inputs.k(sequence, position, head);
  if (gradient == Gradient::kV) return inputs.v(sequence, position, head);
  return gradient == Gradient::kBias ? inputs.bias(sequence, position, head)
                                     : std::span(&inputs.sinks[head], 1);
}

TEST_CASE("the reference's gradients are the finite differences of its forward pass, with any features") {
  std::map<Gradient, int> nonzero;
  for (int seed = 0; seed < 60; ++seed) {
    Problem problem = random_backward_problem(Arch::kGfx942, seed);
    problem.head_dim = 16;
    problem.head_dim_v = 24;
    Inputs inputs = unit_normal(to_string(with_pass(problem, Pass::kForward)),
                                {.heads_q = 4,
                                 .heads_kv = 2,
                                 .lengths = {{9, 9}, {3, 14}, {6, 2}},
                                 .seed = static_cast<uint64_t>(seed),
                                 .gradients = GradientCall{.d_lse = seed % 2 == 0}});
    Dice dice(seed);
    for (const auto& [gradient, rows] : values_of(inputs, Forward::kExact)) {
      for (int draw = 0; draw < 4 && gradient != Gradient::kDelta; ++draw) {
        const auto& [row, values] = *std::next(rows.begin(), dice.below(rows.size()));
        const int index = dice.below(values.size());
        float& input = input_of(inputs, gradient, row)[index];
        const float middle = input;
        // A bias that hides its key is too large to take the step.
        if (std::abs(middle) > 100) continue;
        const double high = input = middle + 0x1p-10F, loss_high = loss(inputs);
        const double low = input = middle - 0x1p-10F, loss_low = loss(inputs);
        input = middle;
        INFO(to_string(problem) << ": " << to_string(gradient));
        CHECK(values[index] == Approx((loss_high - loss_low) / (high - low)).margin(1e-5));
        nonzero[gradient] += std::abs(values[index]) > 1e-2 ? 1 : 0;
      }
    }
  }
  CHECK(nonzero.size() == 5);
  for (const auto& [gradient, count] : nonzero) CHECK(count > 10);
}

TEST_CASE("each bound on the gradients can fail") {
  const Inputs inputs =
      unit_normal("head_dim=64,causal=1,sinks=1,bias=fp32", {.heads_q = 2, .lengths = {{40, 36}}});
  Gradients gradients = rounded_gradients(inputs);
  REQUIRE(compare(inputs, gradients).failure.empty());
  const auto multiply = [&](Gradient gradient, const Row& row, double factor) {
    for (double& value : gradients.at(gradient).at(row)) value *= factor;
  };
  std::string cause;
  SECTION("a row") {
    const Gradient gradient = GENERATE(Gradient::kQ, Gradient::kBias, Gradient::kDelta);
    multiply(gradient, {0, 30, 1}, gradient == Gradient::kQ ? 1.03 : 1.002);
    cause = to_string(gradient) + " of sequence 0, query 30, head 1";
  }
  SECTION("a key") {
    multiply(Gradient::kV, {0, 3, 0}, NAN);
    cause = "dV of sequence 0, key 3";
  }
  SECTION("a sink") {
    multiply(Gradient::kSinks, {.head = 1}, 1.01);
    cause = "dSinks";
  }
  SECTION("a query that sees no key") {
    gradients.at(Gradient::kQ).at({0, 3, 0})[5] = 1e-30;
    cause = "dQ of sequence 0, query 3";
  }
  SECTION("the whole") {
    for (const auto& [row, values] : gradients.at(Gradient::kK)) multiply(Gradient::kK, row, 1.0065);
    cause = "dK as a whole";
  }
  CHECK_THAT(compare(inputs, gradients).failure, Contains(cause));
}

TEST_CASE("on unit normal inputs the whole error is that against the true gradient") {
  const Inputs inputs = unit_normal(GENERATE("head_dim=64,causal=1", "dtype=fp16,head_dim=128,dropout=1"),
                                    {.heads_q = 2, .lengths = {{70, 70}}});
  const Gradients got = rounded_gradients(inputs), truth = values_of(inputs, Forward::kExact);
  double largest = 0;
  for (Gradient gradient : {Gradient::kQ, Gradient::kK, Gradient::kV}) {
    double difference = 0, size = 0;
    for (const auto& [row, values] : truth.at(gradient)) {
      for (size_t index = 0; index < values.size(); ++index) {
        difference += std::pow(got.at(gradient).at(row)[index] - values[index], 2);
        size += std::pow(values[index], 2);
      }
    }
    largest = std::max(largest, std::sqrt(difference / size));
  }
  CHECK(compare(inputs, got).whole == Approx(largest));
}

TEST_CASE("one dropped key or query among hundreds breaks a row's bound in each gradient that it feeds") {
  const Inputs inputs = unit_normal("head_dim=64,key_mask=1", {.lengths = {{300, 400}}, .seed = 2});
  const Gradients right = rounded_gradients(inputs);
  Inputs without_key = inputs, without_query = inputs;
  without_key.key_mask(0)[128] = 0;
  std::ranges::fill(without_query.upstream({0, 64, 0}).d_o, 0);
  for (const auto& [gradient, faulty] : {std::pair(Gradient::kQ, &without_key),
                                         {Gradient::kK, &without_query},
                                         {Gradient::kV, &without_query}}) {
    Gradients got = right;
    got[gradient] = rounded_gradients(*faulty).at(gradient);
    CHECK_THAT(compare(inputs, got).failure, Contains(to_string(gradient) + " of sequence 0"));
  }
}

// The share of one head's weights on which two draws agree, or without `other` the share that one keeps.
double agreement(const Inputs& one, const Row& first, const Inputs* other = nullptr, const Row& second = {},
                 int key_shift = 0) {
  constexpr int kTokens = 250;
  int count = 0;
  for (int position = 0; position < kTokens; ++position) {
    const RowScores ours(one, {first.sequence, first.position + position, first.head});
    const RowScores theirs(other != nullptr ? *other : one,
                           {second.sequence, second.position + position, second.head});
    for (int key = 0; key < kTokens; ++key) {
      const bool expected = other == nullptr || theirs.dropout_factor(key + key_shift) != 0;
      count += (ours.dropout_factor(key) != 0) == expected ? 1 : 0;
    }
  }
  return 1.0 * count / (kTokens * kTokens);
}

TEST_CASE("dropout drops its share, and independently for each head, sequence, seed, query and key") {
  Inputs inputs(parse_problem("head_dim=16,dropout=1"), 2, 1, {{251, 251}, {251, 251}});
  const double share = inputs.scalars.dropout = GENERATE(0.1F, 0.5F, 0.9F);
  // Four standard deviations.
  const auto near = [](double value) { return Approx(value).margin(0.008); };
  CHECK(agreement(inputs, {}) == near(1 - share));
  const double by_chance = share * share + (1 - share) * (1 - share);
  for (const Row& row : {Row{.sequence = 1}, Row{.position = 1}, Row{.head = 1}})
    CHECK(agreement(inputs, {}, &inputs, row) == near(by_chance));
  CHECK(agreement(inputs, {}, &inputs, {}, /*key_shift=*/1) == near(by_chance));
  for (int word : {0, 1}) {
    Inputs reseeded = inputs;
    ++reseeded.dropout_seed.at(word);
    CHECK(agreement(inputs, {}, &reseeded) == near(by_chance));
  }
  Inputs shard = inputs;
  shard.dropout_sequence_ids = {1, 0};
  shard.scalars.dropout_first_head = 1;
  CHECK(agreement(inputs, {.sequence = 1, .head = 1}, &shard) == 1);
}

}  // namespace
}  // namespace attune
