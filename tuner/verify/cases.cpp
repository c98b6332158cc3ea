#include "tuner/verify/cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/contract.h"
#include "core/integer.h"
#include "core/work_list.h"
#include "tuner/verify/dice.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/function_reference.h"
#include "tuner/verify/gradient_cases.h"
#include "tuner/verify/records.h"

namespace attune {
namespace {

// Planted keys may share a row. Dropping one of this many still moves it by several times its bound.
constexpr size_t kMostEdges = 48;
constexpr float kLateMaximumScore = 100;
// Larger pages and windows are crossed when a winner is checked at its full Shape.
constexpr int kMostKeysToCross = 2048;

// A function such as a square would make far more of a planted score than the case asks for.
float gentle_enough(const Inputs& inputs, const Row& row, int key, float score) {
  if (!inputs.problem().score_mod) return score;
  FunctionReference function(inputs.problem().score_mod, inputs.functions);
  const Pair pair{row.sequence, row.head, row.position, key, inputs.lengths()[row.sequence]};
  const double most = function(pair, 0).value + 2 * score;
  while (score > 1 && function(pair, score).value > most) score *= 0.7F;
  return score;
}

// Turns a key towards a row, so that their score rises by `score`.
void plant(Inputs& inputs, const Row& row, int key, float score) {
  score = gentle_enough(inputs, row, key, score);
  // A tiny scale would need keys that overflow fp16.
  constexpr float kLargestGain = 1000;
  const auto query = inputs.q(row.sequence, row.position, row.head);
  const int head_kv = row.head / inputs.shape().group_size();
  const float scale = inputs.scalars.scale * inputs.q_descale(row.sequence, row.head) *
                      inputs.k_descale(row.sequence, head_kv);
  const float gain = score / (scale * std::inner_product(query.begin(), query.end(), query.begin(), 0.0F));
  if (!(std::abs(gain) < kLargestGain)) return;
  const auto channels = inputs.k(row.sequence, key, head_kv);
  const Problem& problem = inputs.problem();
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    channels[channel] += gain * query[channel];
    if (!problem.has_records()) channels[channel] = round_to(problem.kv_dtype(), channels[channel]);
  }
  if (problem.has_records())
    round_to_record(problem.record, inputs.kv_dtype(row.sequence, key), key, channels);
}

// About the weight of all the other keys together.
float dominant_score(const Reach& reach) { return std::log(reach.size() + 1.0F) + 1; }

class Planter {
 public:
  Planter(const Kernel& kernel, const Case& spec, Inputs& inputs)
      : inputs_(inputs),
        placement_(spec.placement),
        keys_per_block_(kernel.keys_per_block),
        page_size_(kernel.problem.lists_tokens() ? 0 : page_size_of(kernel.problem, spec.placement)),
        dice_(spec.seed) {}

  void for_row(const Row& row) {
    const Reach reach = inputs_.reach(row.sequence, row.position);
    for (int key : storage_edges(row.sequence, reach.window)) plant(inputs_, row, key, dominant_score(reach));
    at_ends_of_reach(row);
  }

  void for_sequence(int sequence, int head_kv) {
    const Lengths length = inputs_.lengths()[sequence];
    const int group_size = inputs_.shape().group_size();
    const auto any_head = [&] { return head_kv * group_size + dice_.below(group_size); };
    std::vector<Reach> reaches;
    reaches.reserve(length.q);
    for (int position = 0; position < length.q; ++position)
      reaches.push_back(inputs_.reach(sequence, position));

    // Each key goes to two neighbouring queries of which only one may see it, if there are such.
    for (int key : storage_edges(sequence, {reaches.front().window.begin, reaches.back().window.end})) {
      std::vector<int> flips;
      for (int position = 1; position < length.q; ++position) {
        if (reaches[position].contains(key) != reaches[position - 1].contains(key)) flips.push_back(position);
      }
      const int position = flips.empty() ? dice_.below(length.q) : flips[dice_.below(flips.size())];
      const int head = any_head();
      plant(inputs_, {sequence, position, head}, key, dominant_score(reaches[position]));
      if (!flips.empty())
        plant(inputs_, {sequence, position - 1, head}, key, dominant_score(reaches[position]));
    }
    for (int position : std::set{0, length.q - 1}) at_ends_of_reach({sequence, position, any_head()});
  }

  void late_maximum(int sequence, int head_kv) {
    const Row last{sequence, inputs_.lengths()[sequence].q - 1, head_kv * inputs_.shape().group_size()};
    int key = inputs_.reach(sequence, last.position).window.end - 1;
    while (key >= 0 && !inputs_.keeps(sequence, key)) --key;
    if (key >= 0) plant(inputs_, last, key, kLateMaximumScore);
  }

 private:
  void at_ends_of_reach(const Row& row) {
    const Reach reach = inputs_.reach(row.sequence, row.position);
    std::set<int> keys;
    for (int edge : {reach.sinks.end, reach.window.begin, reach.window.end}) keys.insert({edge - 1, edge});
    for (int key : keys) {
      if (key >= 0 && key < inputs_.lengths()[row.sequence].kv)
        plant(inputs_, row, key, dominant_score(reach));
    }
  }

  // Splits begin at block edges, so these cover the splits' edges too.
  std::set<int> storage_edges(int sequence, KeyRange range) {
    const int start = placement_.kv_starts.empty() ? 0 : placement_.kv_starts[sequence];
    std::set<int> edges;
    for (const auto& [step, offset] : {std::pair(keys_per_block_, 0), std::pair(page_size_, start)}) {
      if (step == 0) continue;
      std::vector<int> starts;
      for (int key = step - offset % step; key < range.end; key += step) {
        if (key > range.begin) starts.push_back(key);
      }
      for (size_t taken = 0; taken < kMostEdges / 2 && !starts.empty(); ++taken) {
        std::swap(starts[dice_.below(starts.size())], starts.back());
        edges.insert({starts.back() - 1, starts.back()});
        starts.pop_back();
      }
    }
    const int second_list = inputs_.first_pool_keys(sequence);
    if (second_list > range.begin && second_list < range.end) edges.insert({second_list - 1, second_list});
    return edges;
  }

  Inputs& inputs_;
  const Placement& placement_;
  int keys_per_block_;
  int page_size_;
  Dice dice_;
};

void plant_keys(const Kernel& kernel, const Case& spec, std::span<const Row> sampled, Inputs& inputs) {
  Planter planter(kernel, spec, inputs);
  for (const Row& row : sampled) planter.for_row(row);
  if (!sampled.empty()) return;
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (spec.lengths[sequence].q == 0) continue;
    for (int head_kv = 0; head_kv < spec.heads_kv; ++head_kv) {
      if (spec.planted == Planted::kLateMaximum) {
        planter.late_maximum(sequence, head_kv);
      } else {
        planter.for_sequence(sequence, head_kv);
      }
    }
  }
}

// Sequences in which the window's sides and the edges of chunks, blocks and listed pages fall among the keys.
std::vector<Lengths> lengths_across_masks(const Problem& problem, int block) {
  constexpr int kMostQueries = 400;
  constexpr int kLargestChunk = 1 << 14;
  const bool top_left = problem.corner == Corner::kTopLeft;
  std::vector<Lengths> lengths;
  for (int size : {problem.window_left, problem.chunk == 0 ? kUnbounded : problem.chunk}) {
    if (size == kUnbounded) continue;
    if (top_left && size + block < kMostQueries) lengths.push_back({size + block + 3, size + block + 9});
    if (top_left || size > kMostKeysToCross || problem.sink_tokens > kMostKeysToCross) continue;
    // Whole blocks and pages lie between the sink tokens and the window, and the queries straddle a chunk's
    // edge.
    const int keys = problem.sink_tokens + size + 3 * block + 5;
    lengths.push_back({5, size > 0 && size == problem.chunk ? round_up(keys, size) + 2 : keys});
  }
  if (!top_left && problem.chunk > kMostKeysToCross && problem.chunk <= kLargestChunk) {
    lengths.push_back({2, problem.chunk + 2});
  }
  if (problem.window_right != kUnbounded && problem.window_right < kMostQueries) {
    lengths.push_back({problem.window_right + 4, problem.window_right + block + 7});
  }
  if (has_functions(problem)) {
    const int queries = problem.block_queries < kMostQueries ? std::max(problem.block_queries, 64) + 3 : 3;
    const int keys = 3 * std::max(problem.block_keys, block);
    lengths.push_back({queries, std::min(keys, kMostKeysToCross) + 5});
  }
  if (problem.lists_pages()) {
    const int keys = std::max(5 * block, 5 * std::min(problem.page_size, kMostKeysToCross / 4));
    lengths.insert(lengths.end(), {{3, keys + 3}, {1, keys - 1}});
  }
  return lengths;
}

}  // namespace

std::string to_string(const Case& spec) {
  const Placement& placement = spec.placement;
  std::string text = "heads " + std::to_string(spec.heads_q) + "/" + std::to_string(spec.heads_kv) + ",";
  for (const Lengths& length : spec.lengths) {
    text += " " + std::to_string(length.q) + "x" + std::to_string(length.kv);
  }
  text += ", splits " + std::to_string(spec.splits) + ", " + to_string(placement);
  if (spec.gradients) text += ", " + to_string(*spec.gradients);
  return text + ", planted " + to_string(spec.planted) + ", descales " + to_string(spec.descales);
}

Inputs make_inputs(const Kernel& kernel, const Case& spec, std::span<const Row> sampled) {
  std::optional<std::vector<int>> with_data;
  if (!sampled.empty()) with_data.emplace();
  for (const Row& row : sampled) with_data->push_back(row.sequence);
  Inputs inputs(kernel.problem, spec.heads_q, spec.heads_kv, spec.lengths, with_data, spec.broadcast);
  inputs.randomize(spec.seed);
  draw_feature_values(inputs, spec.descales, spec.seed);
  if (spec.scale) inputs.scalars.scale = *spec.scale;
  if (spec.planted != Planted::kNothing) plant_keys(kernel, spec, sampled, inputs);
  if (!kernel.problem.backward()) return inputs;
  draw_output_gradients(inputs, spec.gradients.value_or(GradientCall{}), spec.seed);
  (sampled.empty() ? give_forward_results : make_up_forward_results)(inputs);
  return inputs;
}

std::vector<Case> edge_cases(const Kernel& kernel) {
  const Problem& problem = kernel.problem;
  const int rows = kernel.rows_per_workgroup;
  const int block = kernel.keys_per_block;
  const std::vector<Lengths> across_masks = lengths_across_masks(problem, block);
  if (problem.backward()) return gradient_edge_cases(kernel, across_masks);
  // Long enough to go round every stage of a pipeline, and to cross the edge of a large page or a segment.
  const int long_keys = std::max({5 * block, problem.page_size <= kMostKeysToCross ? problem.page_size : 0,
                                  problem.invariant() ? kShortSegmentKeys : 0}) +
                        1;
  const auto starts = [&](const std::vector<int32_t>& keys) {
    return takes_kv_starts(problem) ? keys : std::vector<int32_t>{};
  };
  std::vector<Case> cases = {
      // Three query heads to a KV head, so that a tile ends in the middle of a token.
      {.heads_q = 3,
       .lengths = {{rows / 3 + 1, 2 * block + 1}, {0, 5}, {2, 0}, {5, 3}, {1, block - 1}},
       .placement = {.strides = Strides::kPadded, .page_size = 7}},
      {.heads_q = 4,
       .heads_kv = 2,
       .lengths = {{rows / 2, block}, {1, 1}},
       .splits = 2,
       .planted = Planted::kNothing,
       .placement = {.strides = Strides::kInterleavedPages,
                     .page_size = 1,
                     .slack_tokens = 3,
                     .q_indexing = Indexing::kLengths,
                     .kv_indexing = Indexing::kOffsetsAndLengths},
       .scale = 0.05F,
       .seed = 2,
       .descales = Descales::kPerQueryHead,
       .broadcast = {.tokens = true}},
      {.heads_q = 2,
       .lengths = {{3, problem.invariant() ? kShortSegmentKeys + 2 : 3 * block + 2}, {1, 0}},
       .splits = 3,
       .placement = {.strides = Strides::kInterleavedRows,
                     .page_size = block + 8,
                     .q_indexing = Indexing::kOffsetsAndLengths,
                     .kv_indexing = problem.paged() ? Indexing::kOffsets : Indexing::kLengths,
                     .kv_starts = starts({block + 11, 2}),
                     .classic = true},
       .seed = 3,
       .descales = Descales::kPerTensor,
       .broadcast = {.heads = true}},
      {.heads_q = 2,
       .lengths = {{2, long_keys}},
       .planted = Planted::kLateMaximum,
       .placement = {.q_indexing = Indexing::kUniform, .kv_indexing = Indexing::kUniform, .overruns = true},
       .seed = 4,
       .descales = Descales::kAbsent},
  };
  if (kernel.takes_lists()) {
    cases.push_back(
        {.heads_q = 4,
         .heads_kv = 2,
         .lengths = {{1, long_keys}, {0, 3}, {std::max(rows, kThinRows) / 2 + 1, 2 * block}, {2, 0}},
         .splits = listed(1),
         .seed = 6});
  }
  if (across_masks.empty()) return cases;
  const int heads_kv = problem.lists_pages() ? 2 : 1, heads_q = has_functions(problem) ? 2 : heads_kv;
  cases.push_back({.heads_q = heads_q, .heads_kv = heads_kv, .lengths = across_masks, .seed = 4});
  cases.push_back(
      {.heads_q = heads_kv, .heads_kv = heads_kv, .lengths = across_masks, .splits = 3, .seed = 5});
  return cases;
}

}  // namespace attune
