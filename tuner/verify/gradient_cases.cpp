#include "tuner/verify/gradient_cases.h"

#include <algorithm>
#include <cmath>

#include "core/contract.h"
#include "core/integer.h"
#include "tuner/verify/dice.h"
#include "tuner/verify/elements.h"
#include "tuner/verify/reference.h"
#include "tuner/verify/row_scores.h"

namespace attune {
namespace {

constexpr Indexing kUniform = Indexing::kUniform;

}  // namespace

void draw_output_gradients(Inputs& inputs, const GradientCall& call, uint64_t seed) {
  Dice dice(seed);
  const std::vector<Row> rows = inputs.rows();
  for (const Row& row : rows) {
    Row source = repeats_tokens(call.d_o_repeats) ? rows.front() : row;
    source.head = repeats_heads(call.d_o_repeats) ? 0 : row.head;
    if (source != row) std::ranges::copy(inputs.upstream(source).d_o, inputs.upstream(row).d_o.begin());
    if (call.d_lse) inputs.upstream(row).d_lse = dice.uniform(-8, 8);
  }
}

void give_forward_results(Inputs& inputs) {
  for (const Row& row : inputs.rows()) {
    const RowResult result = reference(inputs, row);
    std::ranges::transform(result.o, inputs.upstream(row).o.begin(), [&](double channel) {
      return round_to(inputs.problem().dtype, static_cast<float>(channel));
    });
    inputs.upstream(row).lse = static_cast<float>(result.lse);
  }
}

void make_up_forward_results(Inputs& inputs) {
  Dice dice(1);
  for (const Row& row : inputs.rows()) {
    const auto keys = static_cast<float>(inputs.reach(row.sequence, row.position).size());
    inputs.upstream(row).lse = std::log(keys) + dice.uniform(0, 1);
  }
}

void keep_weights_below_one(Inputs& inputs, std::span<const Row> queries, std::span<const Row> keys) {
  const auto raise = [&](const Row& row, double least) {
    float& lse = inputs.upstream(row).lse;
    lse = std::max(lse, static_cast<float>(least));
  };
  for (const Row& row : queries) raise(row, reference(inputs, row).lse);
  for (const Row& row : inputs.rows()) {
    const RowScores scores(inputs, row);
    for (const Row& key : keys) raise(row, scores.score(key.position).value + 1);
  }
}

Case case_of_many_passes(const Kernel& kernel) {
  const Problem& problem = kernel.problem;
  const int band = band_queries(problem), tile_rows = spilled_tile_rows(problem);
  // One pass needs no partial results, so dS must be larger than those and the one tile.
  const int tiles = partial_gradient_bytes(problem) / (tile_rows * element_bytes(problem.dtype)) + 2;
  const int queries = 2 * band - 3;
  return {.heads_q = ceil_div(tiles * tile_rows, 2 * band),
          .lengths = {{queries, std::max(queries, kernel.keys_per_workgroup) + 9}},
          .planted = Planted::kNothing,
          .placement = {.q_indexing = kUniform, .kv_indexing = kUniform},
          .seed = 7,
          .gradients = GradientCall{.room_tiles = 1}};
}

// The packed cases compute dQ's scores again, and the dense ones spill them if the kernel can.
std::vector<Case> gradient_edge_cases(const Kernel& kernel, const std::vector<Lengths>& across_masks) {
  const int rows = kernel.rows_per_workgroup, block = kernel.keys_per_block;
  const int keys = kernel.keys_per_workgroup, band = band_queries(kernel.problem);
  std::vector<Case> cases = {
      // Three query heads to a KV head, so that a tile of dQ ends in the middle of a token.
      {.heads_q = 3,
       .lengths = {{std::max(rows / 3, band) + 1, std::max(keys, block) + 1},
                   {0, 5},
                   {2, 0},
                   {5, 3},
                   {1, block - 1},
                   {1, 1}},
       .placement = {.strides = Strides::kPadded},
       .gradients = GradientCall{.strides = Strides::kAllHeadMajor, .d_lse = true}},
      {.heads_q = 4,
       .heads_kv = 2,
       .lengths = {{band, keys}, {1, 2}},
       .splits = 2,
       .planted = Planted::kNothing,
       .placement = {.strides = Strides::kInterleavedPages,
                     .slack_tokens = 3,
                     .q_indexing = Indexing::kLengths,
                     .kv_indexing = Indexing::kOffsetsAndLengths},
       .scale = 0.05F,
       .seed = 2,
       .broadcast = {.tokens = true},
       .gradients = GradientCall{.strides = Strides::kPadded, .d_o_repeats = Repeats::kHeads}},
      // Two spilled tiles for each split, and a pass for each.
      {.heads_q = 4,
       .lengths = {{spilled_tile_rows(kernel.problem) / 2 + 1, block + 2}, {3, 0}, {2, 7}},
       .splits = 2,
       .placement = {.strides = Strides::kInterleavedRows,
                     .q_indexing = Indexing::kLengths,
                     .kv_indexing = Indexing::kLengths,
                     .kv_starts = {11, 2, 0}},
       .seed = 3,
       .broadcast = {.heads = true},
       .gradients =
           GradientCall{.strides = Strides::kInterleavedPages, .optional_outputs = false, .room_tiles = 1}},
      // Long enough to go round every stage of dQ's pipeline.
      {.heads_q = 2,
       .lengths = {{2, std::max(5 * block, 2 * keys) + 1}},
       .planted = Planted::kLateMaximum,
       .placement = {.q_indexing = Indexing::kOffsetsAndLengths, .kv_indexing = kUniform},
       .seed = 4,
       .gradients = GradientCall{.d_o_repeats = Repeats::kAll, .room_tiles = 0}},
      // Whole tiles of keys lie on both sides of a causal mask's edge.
      {.lengths = {{std::max(keys, rows) + band + 1, std::max(keys, rows) + band + 1}},
       .planted = Planted::kNothing,
       .placement = {.strides = Strides::kAllHeadMajor, .q_indexing = kUniform, .kv_indexing = kUniform},
       .seed = 5,
       .gradients = GradientCall{}},
  };
  if (kernel.spills_scores()) cases.push_back(case_of_many_passes(kernel));
  if (!across_masks.empty())
    cases.push_back({.lengths = across_masks, .seed = 6, .gradients = GradientCall{}});
  return cases;
}

}  // namespace attune
