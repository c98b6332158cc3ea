#include "tuner/verify/gradient_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tuner/verify/reference.h"
#include "tuner/verify/row_scores.h"

namespace attune {
namespace {

// A float32 product of two rows is off by less than this, times their norms.
constexpr double kProductError = 0x1p-20;

// Below this, a factor's rounding error no longer shrinks with it. bf16 and float32 may flush to 0.
constexpr double kLeastFloat = 0x1p-100;
double least_factor(DataType dtype) { return dtype == DataType::kFp16 ? 0x1p-14 : kLeastFloat; }

struct Operand {
  explicit Operand(std::span<const float> row) : channels(row), norm(std::sqrt(dot(row, row))) {}

  std::span<const float> channels;
  double norm;
};

struct Factor {
  double value;
  double size;  // To which its rounding error is proportional.
  double noise = 0;
};

void add_term(GradientSum* sum, const Factor& factor, const Operand& row) {
  if (sum == nullptr) return;
  for (size_t channel = 0; channel < row.channels.size(); ++channel)
    sum->values[channel] += factor.value * row.channels[channel];
  sum->squared_terms += factor.size * row.norm * factor.size * row.norm;
  sum->noise += factor.noise * row.norm;
}

void add_entry(GradientSum* sum, int index, const Factor& factor) {
  if (sum == nullptr) return;
  sum->values[index] += factor.value;
  sum->squared_terms += factor.size * factor.size;
  sum->noise += factor.noise;
}

// Adds what one KV head of one sequence gives to the sums.
class HeadGradients {
 public:
  HeadGradients(const Inputs& inputs, int sequence, int head_kv, GradientSums& sums)
      : inputs_(inputs), least_(least_factor(inputs.problem().dtype)), sums_(sums) {
    for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
      const Row row{sequence, key, head_kv};
      all_keys_.push_back({key, Operand(inputs.k(sequence, key, head_kv)),
                           Operand(inputs.v(sequence, key, head_kv)), find(Gradient::kK, row),
                           find(Gradient::kV, row)});
      if (all_keys_.back().d_k != nullptr || all_keys_.back().d_v != nullptr)
        wanted_keys_.push_back(all_keys_.back());
    }
  }

  void add_row(const Row& row, Forward forward) {
    const auto given = inputs_.upstream(row);
    const RowResult result = forward == Forward::kExact
                                 ? reference(inputs_, row)
                                 : RowResult{{given.o.begin(), given.o.end()}, given.lse};
    if (std::isinf(result.lse)) return;
    const Operand query(inputs_.q(row.sequence, row.position, row.head)), d_o(given.d_o);
    const double delta =
        std::inner_product(result.o.begin(), result.o.end(), given.d_o.begin(), 0.0) - given.d_lse;
    const double delta_noise = kProductError * (d_o.norm * Operand(given.o).norm + std::abs(given.d_lse));
    add_entry(find(Gradient::kDelta, row), 0, {delta, 0, delta_noise});
    if (inputs_.problem().sinks) {
      const double weight = std::exp(inputs_.sinks[row.head] - result.lse);
      add_entry(find(Gradient::kSinks, {.head = row.head}), 0,
                factor(-weight * delta, weight * delta_noise, kLeastFloat));
    }

    GradientSum *d_q = find(Gradient::kQ, row), *d_bias = find(Gradient::kBias, row);
    const RowScores scores(inputs_, row);
    const double scale = std::abs(inputs_.scalars.scale);
    for (const Key& key : d_q != nullptr || d_bias != nullptr ? all_keys_ : wanted_keys_) {
      const Score score = scores.score(key.index);
      const double weight = std::exp(score.value - result.lse);
      const double doubt = score.doubt(result.lse);
      if (weight == 0 && doubt == 0) continue;
      const double kept = scores.dropout_factor(key.index);
      if (kept != 0) add_term(key.d_v, factor(weight * kept, doubt * kept, least_ * kept), d_o);
      const double d_weight = kept * dot(d_o.channels, key.v.channels) - delta;
      const double d_score = weight * d_weight;
      const double noise =
          weight * (kProductError * kept * d_o.norm * key.v.norm + delta_noise) + doubt * std::abs(d_weight);
      add_entry(d_bias, key.index, factor(d_score, noise, kLeastFloat));
      // A kernel may round dS before it scales it, or after.
      const double gain = std::max(scale, std::abs(score.slope));
      const Factor d_product =
          factor(d_score * score.slope, noise * gain + std::abs(d_score) * score.slope_noise,
                 least_ * std::max(gain, 1.0));
      add_term(d_q, d_product, key.k);
      add_term(key.d_k, d_product, query);
    }
  }

 private:
  struct Key {
    int index;
    Operand k, v;
    GradientSum *d_k, *d_v;
  };

  static Factor factor(double value, double noise, double least) {
    return {value, std::max(std::abs(value), least), noise};
  }

  GradientSum* find(Gradient gradient, const Row& row) const {
    const auto rows = sums_.find(gradient);
    if (rows == sums_.end()) return nullptr;
    const auto sum = rows->second.find(row);
    return sum == rows->second.end() ? nullptr : &sum->second;
  }

  const Inputs& inputs_;
  double least_;
  GradientSums& sums_;
  std::vector<Key> all_keys_, wanted_keys_;
};

}  // namespace

std::string to_string(Gradient gradient, const Row& row) {
  return to_string(gradient) + " of sequence " + std::to_string(row.sequence) +
         (is_by_key(gradient) ? ", key " : ", query ") + std::to_string(row.position) + ", head " +
         std::to_string(row.head);
}

GradientSums reference_gradients(const Inputs& inputs, const Gradients& wanted, Forward forward) {
  GradientSums sums;
  for (const auto& [gradient, rows] : wanted) {
    auto& zeros = sums[gradient];
    for (const auto& [row, values] : rows) zeros[row].values.resize(values.size());
  }
  const Shape& shape = inputs.shape();
  for (int sequence = 0; sequence < shape.batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    for (int head_kv = 0; head_kv < shape.heads_kv; ++head_kv) {
      HeadGradients head(inputs, sequence, head_kv, sums);
      for (int position = 0; position < inputs.lengths()[sequence].q; ++position) {
        for (int member = 0; member < shape.group_size(); ++member)
          head.add_row({sequence, position, head_kv * shape.group_size() + member}, forward);
      }
    }
  }
  return sums;
}

Gradients zero_gradients(const Inputs& inputs) {
  const Problem& problem = inputs.problem();
  Gradients zeros;
  for (const Row& row : inputs.rows()) {
    zeros[Gradient::kDelta][row].resize(1);
    zeros[Gradient::kQ][row].resize(problem.head_dim);
    if (problem.bias != BiasType::kNone)
      zeros[Gradient::kBias][row].resize(inputs.lengths()[row.sequence].kv);
  }
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    for (int key = 0; key < inputs.lengths()[sequence].kv; ++key) {
      for (int head = 0; head < inputs.shape().heads_kv; ++head) {
        zeros[Gradient::kK][{sequence, key, head}].resize(problem.head_dim);
        zeros[Gradient::kV][{sequence, key, head}].resize(problem.head_dim_v);
      }
    }
  }
  for (int head = 0; head < inputs.shape().heads_q && problem.sinks; ++head)
    zeros[Gradient::kSinks][{.head = head}].resize(1);
  return zeros;
}

}  // namespace attune
