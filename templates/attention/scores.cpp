#include "templates/attention/scores.h"

#include <limits>
#include <numbers>

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

// A denormal scale counts as 0: some instructions would flush it.
constexpr float kLeastScale = std::numeric_limits<float>::min();

Value scale_of(const RowTile& work, const Row& row) {
  Builder& b = row.head.builder();
  const Value sequence = work.sequence.index;
  Value scale = argument(b, &KernelArgs::scale);
  if (is_fp8(work.problem.kv_dtype()))
    scale = scale * load_head_value(&KernelArgs::k_descale, sequence, work.head_kv);
  if (!is_fp8(work.problem.dtype)) return scale;
  const Value in_group = row.head - work.head_kv * argument(b, &KernelArgs::group_size);
  const Value offset_bytes = in_group.to(ir::kI64) * argument(b, &KernelArgs::q_descale_group_stride_bytes);
  return scale * load_head_value(&KernelArgs::q_descale, sequence, work.head_kv, offset_bytes);
}

}  // namespace

bool has_costly_scores(const Problem& problem) { return problem.softcap || problem.alibi || problem.dropout; }

bool changes_scores(const Problem& problem) {
  return problem.softcap || problem.alibi || problem.bias != BiasType::kNone;
}

Scores::Scores(const RowTile& work, const Coordinates& coordinates, Value first_row)
    : work_(work), where_(coordinates) {
  Builder& b = first_row.builder();
  const Problem& problem = work.problem;
  // Where the rows change with every block, unused values would crowd out the real ones from between the
  // MFMAs.
  const bool needs_rows = !where_.keys_are_rows || problem.alibi || problem.bias != BiasType::kNone;
  for (int query = 0; query < (needs_rows ? where_.lane_queries() : 1); ++query) {
    rows_.push_back(work.row(first_row + where_.query(lane_index(b), query)));
    scales_.push_back(query == 0 || is_fp8(problem.dtype) ? scale_of(work, rows_[query]) : scales_[0]);
    const Value left = changes_scores(problem) ? b.f32(1) : scales_[query];
    magnitudes_.push_back(select(magnitude(left) >= kLeastScale, magnitude(left), 1));
    signs_.push_back(select(left >= kLeastScale, 1, select(left <= -kLeastScale, b.f32(-1), 0)));
    if (!problem.alibi) continue;
    slopes_.push_back(query > 0 && work.only_head ? slopes_[0]
                                                  : load_head_value(&KernelArgs::alibi_slopes,
                                                                    work.sequence.index, rows_[query].head));
  }
  scales_.resize(where_.lane_queries(), scales_[0]);
}

Tile Scores::apply(const Tile& products, Value first_key) const {
  return changes_scores(work_.problem) ? with_terms(scaled_and_capped(products), first_key) : products;
}

Tile Scores::scaled_and_capped(const Tile& products) const {
  if (work_.problem.softcap) return capped(products);
  Tile scores = products;
  for (int query = 0; query < where_.lane_queries(); ++query) {
    for (int key = 0; key < where_.lane_keys(); ++key)
      where_.at(scores, query, key) = where_.at(scores, query, key) * scales_[query];
  }
  return scores;
}

Tile Scores::with_terms(Tile scores, Value first_key) const {
  const Value first_of_lane = first_key + where_.first_key(lane_index(first_key.builder()));
  if (work_.problem.alibi) add_alibi(scores, first_of_lane);
  if (work_.problem.bias != BiasType::kNone) add_bias(scores, first_of_lane);
  return scores;
}

// tanh x = 1 - 2 / (1 + exp 2x), which is right even if exp overflows. Its error is some ulps of the cap,
// which is too much for small scores under a large cap. Those take the series x - x^3 / 3 instead.
Tile Scores::capped(const Tile& products) const {
  constexpr double kLargeCap = 256, kSeriesBelow = 1.0 / 32;
  Builder& b = scales_[0].builder();
  const Value cap = argument(b, &KernelArgs::softcap), per_cap = reciprocal(cap);
  TileVar result(products);
  const auto cap_all = [&](bool with_series) {
    Tile scores = products;
    for (int query = 0; query < where_.lane_queries(); ++query) {
      const Value to_exponent = scales_[query] * per_cap * (2 * std::numbers::log2e);
      for (int key = 0; key < where_.lane_keys(); ++key) {
        Value& score = where_.at(scores, query, key);
        const Value scaled = score * scales_[query], x = scaled * per_cap;
        score = fma(reciprocal(exp2(score * to_exponent) + 1), cap * -2, cap);
        if (with_series) score = select(magnitude(x) < kSeriesBelow, scaled * fma(x * x, -1.0 / 3, 1), score);
      }
    }
    result.set(scores);
  };
  b.when(b.rarely(cap > kLargeCap), [&] { cap_all(true); }, [&] { cap_all(false); });
  return result.get();
}

void Scores::add_alibi(Tile& scores, Value first_key) const {
  for (int query = 0; query < where_.lane_queries(); ++query) {
    const Value ahead = work_.sequence.first_place + rows_[query].position - first_key;
    const Value distance = max(ahead, 0).to(ir::kF32) - max(negate(ahead), 0).to(ir::kF32);
    for (int key = 0; key < where_.lane_keys(); ++key) {
      Value& score = where_.at(scores, query, key);
      score = fma(magnitude(distance - where_.key_offset(key)), negate(slopes_[query]), score);
    }
  }
}

void Scores::add_bias(Tile& scores, Value first_key) const {
  Builder& b = first_key.builder();
  const Sequence& sequence = work_.sequence;
  const ir::Type type =
      work_.problem.bias == BiasType::kFp32 ? ir::kF32 : element_type(work_.problem.output_dtype());
  for (int query = 0; query < where_.lane_queries(); ++query) {
    const Value row = sequence.row(&KernelArgs::bias, rows_[query].position, rows_[query].head);
    for (int key = 0; key < where_.lane_keys(); ++key) {
      const Value place = min(first_key + where_.key_offset(key), sequence.seqlen_kv - 1);
      const Value bias = b.load(type, step(row, sequence.first_column + place, type.bits() / 8));
      where_.at(scores, query, key) = where_.at(scores, query, key) + bias.to(ir::kF32);
    }
  }
}

}  // namespace attune::inline kernel_parts
