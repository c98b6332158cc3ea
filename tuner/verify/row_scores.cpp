#include "tuner/verify/row_scores.h"

#include <cmath>
#include <functional>
#include <numeric>

#include "core/dropout.h"
#include "core/feature_args.h"

namespace attune {
namespace {

// Each rule as core/problem.h states it, and on purpose without the ranges of reach.h.
bool in_reach(const Problem& problem, int64_t place, int64_t key, int first_kept) {
  if (problem.causal && key > place) return false;
  if (problem.window_right != kUnbounded && key > place + problem.window_right) return false;
  const bool is_sink_token = key - first_kept < problem.sink_tokens;
  if (problem.window_left != kUnbounded && key < place - problem.window_left && !is_sink_token) return false;
  if (problem.chunk == 0) return true;
  const auto chunk_of = [&](int64_t at) { return std::floor(1.0 * (at - first_kept) / problem.chunk); };
  return is_sink_token ? chunk_of(key) <= chunk_of(place) : chunk_of(key) == chunk_of(place);
}

uint64_t mix64(uint64_t x) {
  x = (x ^ x >> 30) * kMix64[0];
  x = (x ^ x >> 27) * kMix64[1];
  return x ^ x >> 31;
}

uint32_t mix32(uint32_t x) {
  x = (x ^ x >> 16) * kMix32[0];
  x = (x ^ x >> 15) * kMix32[1];
  return x ^ x >> 16;
}

}  // namespace

double dot(std::span<const float> one, std::span<const float> other) {
  return std::transform_reduce(one.begin(), one.end(), other.begin(), 0.0, std::plus(),
                               std::multiplies<double>());  // NOLINT(modernize-use-transparent-functors)
}

RowScores::RowScores(const Inputs& inputs, const Row& row)
    : inputs_(inputs),
      row_(row),
      head_kv_(row.head / inputs.shape().group_size()),
      place_(place_of(inputs.problem(), inputs.lengths()[row.sequence], row.position)),
      first_kept_(inputs.first_kept(row.sequence)),
      scale_(double{inputs.scalars.scale} * inputs.q_descale(row.sequence, row.head) *
             inputs.k_descale(row.sequence, head_kv_)),
      query_(inputs.q(row.sequence, row.position, row.head)),
      bias_(inputs.bias(row.sequence, row.position, row.head)),
      tree_mask_(inputs.tree_mask(row.sequence, row.position)),
      listed_pages_(inputs.listed_pages(row.sequence, head_kv_)),
      score_mod_(inputs.problem().score_mod, inputs.functions),
      mask_mod_(inputs.problem().mask_mod, inputs.functions) {
  const uint32_t id = inputs.dropout_sequence_id(row.sequence);
  const uint64_t state =
      mix64(mix64(mix64(inputs.dropout_seed[0] + kDropoutIncrement) + inputs.dropout_seed[1]) + id);
  low_ = static_cast<uint32_t>(state);
  high_ = static_cast<uint32_t>(state >> 32);
  const Lengths length = inputs.lengths()[row.sequence];
  const int query = row.position - (length.q == length.kv ? first_kept_ : 0);
  query_word_ = mix32(mix32(low_ + query) + high_ + inputs.scalars.dropout_first_head + row.head) | 1;
}

Score RowScores::before_additions(int key) const {
  const Problem& problem = inputs_.problem();
  const std::span<const float> channels = inputs_.k(row_.sequence, key, head_kv_);
  const double product = scale_ * dot(query_, channels);
  if (problem.softcap) {
    const double capped = std::tanh(product / inputs_.scalars.softcap);
    return {inputs_.scalars.softcap * capped, scale_ * (1 - capped * capped)};
  }
  if (!problem.score_mod) return {product, scale_};
  // Hopper sums fp8 products in fewer bits.
  const double product_error = is_fp8(problem.dtype) ? 0x1p-14 : 0x1p-21;
  const double noise =
      product_error * std::abs(scale_) * std::sqrt(dot(query_, query_) * dot(channels, channels));
  const FunctionResult result = score_mod_(pair_at(key), product, noise);
  // Kernels go on to multiply by log2(e), and a slope such as 1 - tanh^2 cancels.
  const double rounding = std::isfinite(result.value) ? 0x1p-23 * std::abs(result.value) : 0;
  return {result.value, scale_ * result.slope, result.least - rounding, result.most + rounding,
          std::abs(scale_) * (result.slope_noise + 0x1p-20)};
}

Score RowScores::score(int key) const {
  const Problem& problem = inputs_.problem();
  if (!inputs_.keeps(row_.sequence, key) || !in_reach(problem, place_, key, first_kept_)) return {};
  if (problem.tree_mask && tree_mask_[key] == 0) return {};
  if (problem.lists_pages() && !listed_pages_[key / problem.page_size]) return {};
  BlockState block = BlockState::kPartial;
  if (problem.has_block_map()) {
    block = static_cast<BlockState>(static_cast<int>(inputs_.functions.block_map[{
        row_.sequence, row_.head, row_.position / problem.block_queries, key / problem.block_keys}]));
  }
  if (block == BlockState::kHidden) return {};
  const bool asks_mask = problem.mask_mod && block != BlockState::kFull;
  const FunctionResult kept = asks_mask ? mask_mod_(pair_at(key)) : FunctionResult{1, 0, 1, 1};
  if (kept.most == 0) return {};

  Score score = before_additions(key);
  for (double* value : {&score.value, &score.least, &score.most}) {
    if (problem.alibi)
      *value -= double{inputs_.alibi_slopes(row_.sequence, row_.head)} * std::abs(place_ - key);
    if (!bias_.empty()) *value += bias_[key];
  }
  if (kept.value == 0) score.value = Score{}.value;
  if (kept.least == 0) score.least = Score{}.value;
  return score;
}

double RowScores::dropout_factor(int key) const {
  if (!inputs_.problem().dropout) return 1;
  const double share = inputs_.scalars.dropout;
  const uint32_t key_word = mix32(mix32(high_ + (key - first_kept_)) ^ low_) | 1;
  return query_word_ * key_word < static_cast<uint32_t>(share * 0x1p32) ? 0 : 1 / (1 - share);
}

}  // namespace attune
