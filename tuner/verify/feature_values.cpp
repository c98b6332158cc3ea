#include "tuner/verify/feature_values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "core/integer.h"
#include "tuner/verify/dice.h"
#include "tuner/verify/made_up_functions.h"

namespace attune {
namespace {

void draw_key_mask(std::span<uint8_t> mask, int turn, Dice& dice) {
  const int keys = mask.size();
  if (keys == 0) return;
  const bool all = turn % 4 == 3;
  // Any byte but 0 keeps its key.
  for (uint8_t& byte : mask) byte = dice.pick({1, 1, 2, 0x80});
  if (all || turn % 4 == 0) {
    for (uint8_t& byte : mask) byte = dice.one_in(4) ? 0 : byte;
    std::ranges::fill(mask.subspan(dice.below(keys / 2 + 1), keys / 3), 0);
  }
  if (all || turn % 4 == 1) std::ranges::fill(mask.first(dice.between(1, keys / 2 + 1)), 0);
  if (all || turn % 4 == 2) std::ranges::fill(mask.last(dice.between(1, keys / 3 + 1)), 0);
}

// The bits are arbitrary, or as in speculative decoding they leave the cached prefix visible.
void draw_tree_mask(Inputs& inputs, int sequence, Dice& dice) {
  const Lengths length = inputs.lengths()[sequence];
  const int drawn = dice.one_in(3) ? std::min(length.q, length.kv) : length.kv;
  for (int position = 0; position < length.q; ++position) {
    for (uint8_t& visible : inputs.tree_mask(sequence, position).last(drawn)) visible = !dice.one_in(3);
  }
}

void draw_slopes(Inputs& inputs, Dice& dice) {
  const Shape& shape = inputs.shape();
  // A gentle slope leaves weight to far keys. Beside a sink, a steep one could leave O too small for fp16.
  const float gentle = 4.0F / (std::max(shape.seqlen_q, shape.seqlen_kv) + 16);
  for (int sequence = 0; sequence < shape.batch; ++sequence) {
    for (int head = 0; head < shape.heads_q; ++head) {
      const float most = head % 2 == 0 || inputs.problem().sinks ? gentle : 0.25F;
      const bool shared = sequence > 0 && inputs.broadcast().sequences;
      inputs.alibi_slopes(sequence, head) =
          shared ? inputs.alibi_slopes(0, head) : dice.uniform(most / 4, most);
    }
  }
}

// A run of this many values is equal.
void draw_descale(HeadValues& descale, size_t run, Dice& dice) {
  const std::span<float> all = descale.all();
  for (size_t at = 0; at < all.size(); ++at) all[at] = at % run == 0 ? dice.uniform(0.5F, 1.4F) : all[at - 1];
}

void draw_descales(Inputs& inputs, Descales descales, Dice& dice) {
  const size_t run = descales == Descales::kPerTensor ? SIZE_MAX : 1;
  draw_descale(inputs.k_descale, run, dice);
  draw_descale(inputs.v_descale, run, dice);
  if (!is_fp8(inputs.problem().dtype)) return;
  draw_descale(inputs.q_descale, descales == Descales::kPerKvHead ? inputs.shape().group_size() : run, dice);
}

// Some entries become -inf and some the lowest value. A row that would see only the lowest gets -inf for
// those too, since its scores would be lost in the sum's rounding.
void hide_keys_by_bias(Inputs& inputs, Dice& dice) {
  const float lowest = lowest_bias(inputs.problem());
  const std::vector<Row> rows = inputs.rows();
  std::set<const float*> drawn;
  for (const Row& row : rows) {
    const std::span<float> bias = inputs.bias(row.sequence, row.position, row.head);
    if (bias.empty() || !drawn.insert(bias.data()).second) continue;
    const float hidden = dice.pick({lowest, -INFINITY});
    for (float& entry : bias) entry = dice.one_in(8) ? hidden : entry;
    if (dice.one_in(3)) std::ranges::fill(bias.first(dice.below(bias.size())), hidden);
  }
  for (const Row& row : rows) {
    const std::span<float> bias = inputs.bias(row.sequence, row.position, row.head);
    const auto tree_mask = inputs.tree_mask(row.sequence, row.position);
    const KeyRange window = inputs.reach(row.sequence, row.position).window;
    bool sees_ordinary = false;
    for (int key = window.end - 1; key >= window.begin && !sees_ordinary; --key) {
      sees_ordinary =
          bias[key] > lowest && inputs.keeps(row.sequence, key) && (tree_mask.empty() || tree_mask[key] != 0);
    }
    // What these hide is not known yet.
    const bool may_be_hidden = has_functions(inputs.problem()) || inputs.problem().lists_pages();
    if (!sees_ordinary || may_be_hidden) std::ranges::replace(bias, lowest, -INFINITY);
  }
}

void draw_dropout(Inputs& inputs, Dice& dice) {
  inputs.dropout_seed = {dice.seed(), dice.seed()};
  inputs.scalars.dropout_first_head = dice.pick({0, dice.between(1, 100)});
  if (dice.one_in(2)) return;
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence)
    inputs.dropout_sequence_ids.push_back(static_cast<int32_t>(dice.seed()));
}

// Beside the key mask's patterns, a list may be whole or wholly skipped, and either pool may have all of it.
void draw_token_lists(Inputs& inputs, Dice& dice) {
  const int first_split = dice.below(inputs.shape().seqlen_kv + 1);
  const bool even = dice.one_in(3);
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    if (dice.one_in(4)) std::ranges::fill(inputs.key_mask(sequence), sequence > 0 && dice.one_in(2) ? 0 : 1);
    if (!inputs.problem().has_second_pool()) continue;
    const int keys = inputs.lengths()[sequence].kv, any = dice.below(keys + 1);
    inputs.second_pool_keys[sequence] =
        even ? std::min(first_split, keys)
             : dice.pick({0, keys, any, any, any, keys - (keys - any) / 64 * 64});
  }
  inputs.round_to_records();
}

// Each has some of the sequence's pages in any order, among entries that are skipped.
void draw_page_lists(Inputs& inputs, Dice& dice) {
  const Shape& shape = inputs.shape();
  const int page_size = inputs.problem().page_size, most = ceil_div(shape.seqlen_kv, page_size);
  const int entries = dice.pick({most / 2 + 1, most + 1, most + 3});
  HostArray& lists = inputs.page_lists = {
      expr::Element::kI32, {std::max(shape.batch, 1), dice.one_in(5) ? 1 : shape.heads_kv, entries}, -1};
  for (int sequence = 0; sequence < shape.batch; ++sequence) {
    const int pages = ceil_div(inputs.lengths()[sequence].kv, page_size);
    for (int head = 0; head < lists.sizes[1]; ++head) {
      std::vector<int> order(std::max(pages, entries));
      std::iota(order.begin(), order.end(), 0);
      const int skipped_of_8 = dice.pick({0, 0, 2, 2, 4, sequence + head > 0 ? 8 : 0});
      for (int entry = 0; entry < entries; ++entry) {
        std::swap(order[entry], order[dice.between(entry, static_cast<int>(order.size()) - 1)]);
        const int skipped = dice.pick({-1, -1, -1, INT32_MIN, INT32_MAX - entry});
        lists[{sequence, head, entry}] = dice.below(8) < skipped_of_8 ? skipped : order[entry];
      }
    }
  }
}

}  // namespace

float lowest_bias(const Problem& problem) {
  if (problem.bias == BiasType::kFp32) return std::numeric_limits<float>::lowest();
  return problem.dtype == DataType::kFp16 ? -65504.0F : -0x1.FEp127F;
}

void draw_feature_values(Inputs& inputs, Descales descales, uint64_t seed) {
  const Problem& problem = inputs.problem();
  Dice dice(seed);
  for (int sequence = 0; sequence < inputs.shape().batch; ++sequence) {
    if (!inputs.has_data(sequence)) continue;
    draw_key_mask(inputs.key_mask(sequence), seed % 4 + sequence, dice);
    if (problem.tree_mask) draw_tree_mask(inputs, sequence, dice);
  }
  // One draw serves them all, so that a new feature does not change the golden digests' inputs.
  const int sample = dice.below(CallField{}.samples.size());
  for (const CallField& field : scalar_features()) field.set(inputs.scalars, field.samples[sample]);
  for (float& sink : inputs.sinks) sink = dice.uniform(-2, 3);
  if (problem.alibi) draw_slopes(inputs, dice);
  if (is_fp8(problem.kv_dtype()) && descales != Descales::kAbsent) draw_descales(inputs, descales, dice);
  if (problem.bias != BiasType::kNone) hide_keys_by_bias(inputs, dice);
  if (problem.dropout) draw_dropout(inputs, dice);
  if (problem.lists_tokens()) draw_token_lists(inputs, dice);
  if (problem.lists_pages()) draw_page_lists(inputs, dice);
  if (has_functions(problem))
    inputs.functions = hostile_values(problem, with_lengths(inputs.shape(), inputs.lengths()), dice);
}

}  // namespace attune
