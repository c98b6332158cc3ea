#include "tuner/measure/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tuner/measure/elements.h"

namespace attune {
namespace {

// Planted keys may share a row. Dropping one of this many still moves it by several times its bound.
constexpr size_t kMostEdges = 48;
constexpr float kLateMaximumScore = 100;

// Turns a key towards a row, so that their score rises by `score`.
void plant(Inputs& inputs, const Row& row, int key, float score) {
  // A tiny scale would need keys that overflow fp16.
  constexpr float kLargestGain = 1000;
  const auto query = inputs.q(row.sequence, row.position, row.head);
  const float gain =
      score / (inputs.scale() * std::inner_product(query.begin(), query.end(), query.begin(), 0.0F));
  if (!(std::abs(gain) < kLargestGain)) return;
  const auto channels = inputs.k(row.sequence, key, row.head / inputs.shape().group_size());
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    channels[channel] = round_to(inputs.problem().dtype, channels[channel] + gain * query[channel]);
  }
}

// Splits begin at block edges, so these cover the splits' edges too.
std::vector<int> edge_keys(int keys, int keys_per_block, int page_size, std::mt19937_64& random) {
  if (keys == 0) return {};
  std::set<int> edges = {0, keys - 1};
  for (int step : {keys_per_block, page_size}) {
    if (step == 0) continue;
    std::vector<int> starts;
    for (int start = step; start < keys; start += step) starts.push_back(start);
    std::ranges::shuffle(starts, random);
    starts.resize(std::min(starts.size(), kMostEdges / 2));
    for (int start : starts) edges.insert({start - 1, start});
  }
  return {edges.begin(), edges.end()};
}

// About the weight of all the other keys together.
float dominant_score(int keys) { return std::log(static_cast<float>(keys)) + 1; }

// Plants each edge key for the first query that may see it, and for the last that may not.
void plant_along_mask(Inputs& inputs, int sequence, int head_kv, std::span<const int> keys,
                      std::mt19937_64& random) {
  const Lengths length = inputs.lengths()[sequence];
  const int group_size = inputs.shape().group_size();
  for (int key : keys) {
    const int head = head_kv * group_size + random() % group_size;
    const bool causal = inputs.problem().causal;
    const int position = causal ? std::max(0, key - length.kv + length.q) : random() % length.q;
    plant(inputs, {sequence, position, head}, key, dominant_score(length.kv));
    if (causal && position > 0) plant(inputs, {sequence, position - 1, head}, key, dominant_score(length.kv));
  }
}

}  // namespace

std::string to_string(const Case& spec) {
  std::string text = "heads " + std::to_string(spec.heads_q) + "/" + std::to_string(spec.heads_kv) + ",";
  for (const Lengths& length : spec.lengths) {
    text += " " + std::to_string(length.q) + "x" + std::to_string(length.kv);
  }
  return text + ", splits " + std::to_string(spec.splits);
}

Inputs make_inputs(const Kernel& kernel, const Case& spec, std::span<const Row> sampled) {
  const Problem& problem = kernel.problem;
  std::vector<int> with_data;
  for (const Row& row : sampled) with_data.push_back(row.sequence);
  Inputs inputs(problem, spec.heads_q, spec.heads_kv, spec.lengths, with_data);
  inputs.randomize(spec.seed);
  if (spec.scale) inputs.set_scale(*spec.scale);
  if (spec.planted == Planted::kNothing) return inputs;

  std::mt19937_64 random(spec.seed);
  const int page_size =
      problem.paged() && problem.page_size == kAnyPageSize ? spec.placement.page_size : problem.page_size;
  for (const Row& row : sampled) {
    const int keys = inputs.visible_keys(row.sequence, row.position);
    for (int key : edge_keys(keys, kernel.keys_per_block, page_size, random)) {
      plant(inputs, row, key, dominant_score(keys));
    }
  }
  if (!sampled.empty()) return inputs;

  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    const Lengths length = spec.lengths[sequence];
    if (length.q == 0 || length.kv == 0) continue;
    for (int head_kv = 0; head_kv < spec.heads_kv; ++head_kv) {
      if (spec.planted == Planted::kLateMaximum) {
        const Row last{sequence, length.q - 1, head_kv * inputs.shape().group_size()};
        plant(inputs, last, length.kv - 1, kLateMaximumScore);
      } else {
        plant_along_mask(inputs, sequence, head_kv,
                         edge_keys(length.kv, kernel.keys_per_block, page_size, random), random);
      }
    }
  }
  return inputs;
}

std::vector<Case> edge_cases(const Kernel& kernel) {
  const int rows = kernel.rows_per_workgroup;
  const int block = kernel.keys_per_block;
  // Long enough to go round every stage of a pipeline, and to cross the edge of a large page. The pages that
  // are larger still are crossed when a winner is checked at its full Shape.
  constexpr int kLargestPageToCross = 2048;
  const int page_size = kernel.problem.page_size;
  const int long_keys = std::max(5 * block, page_size <= kLargestPageToCross ? page_size : 0) + 1;
  return {
      // Three query heads to a KV head, so that a tile ends in the middle of a token.
      {.heads_q = 3,
       .lengths = {{rows / 3 + 1, 2 * block + 1}, {0, 5}, {2, 0}, {5, 3}, {1, block - 1}},
       .placement = {.strides = Strides::kPadded, .page_size = 7}},
      {.heads_q = 4,
       .heads_kv = 2,
       .lengths = {{rows / 2, block}, {1, 1}},
       .splits = 2,
       .planted = Planted::kNothing,
       .placement = {.strides = Strides::kInterleavedPages, .page_size = 1, .slack_tokens = 3},
       .scale = 0.05F},
      {.heads_q = 2,
       .lengths = {{3, 3 * block + 2}, {1, 0}},
       .splits = 3,
       .placement = {.strides = Strides::kInterleavedRows, .page_size = block + 8}},
      {.heads_q = 2, .lengths = {{2, long_keys}}, .planted = Planted::kLateMaximum},
  };
}

}  // namespace attune
