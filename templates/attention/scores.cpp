#include "templates/attention/scores.h"

#include <limits>

#include "generator/wave.h"
#include "templates/attention/arguments.h"
#include "templates/tile/elements.h"

namespace attune::inline kernel_parts {
namespace {

// A denormal scale counts as 0: some instructions would flush it.
constexpr float kLeastScale = std::numeric_limits<float>::min();

const expr::Graph& softcap_function() {
  static const Expression kFunction = Expression::parse("softcap(score, f0)", "the softcap");
  return kFunction.graph();
}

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

bool has_costly_scores(const Problem& problem) {
  return problem.softcap || problem.score_mod || problem.alibi || problem.dropout;
}

bool changes_scores(const Problem& problem) {
  return problem.softcap || problem.score_mod || problem.alibi || problem.bias != BiasType::kNone;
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
  if (problem.softcap)
    function_.emplace(softcap_function(), work, where_, first_row, argument(b, &KernelArgs::softcap));
  if (problem.score_mod) function_.emplace(problem.score_mod.graph(), work, where_, first_row);
  if (!function_) return;
  if (!where_.keys_are_rows) function_->prepare();
  needs_series_ = function_->needs_series();
}

Tile Scores::apply(const Tile& products, Value first_key) const {
  if (!changes_scores(work_.problem)) return products;
  return with_terms(scaled_and_modified(products, first_key, /*with_slopes=*/false).scores, first_key);
}

Scores::Modified Scores::scaled_and_modified(const Tile& products, Value first_key, bool with_slopes) const {
  if (!function_) {
    Tile scores = products;
    for (int query = 0; query < where_.lane_queries(); ++query) {
      for (int key = 0; key < where_.lane_keys(); ++key)
        where_.at(scores, query, key) = where_.at(scores, query, key) * scales_[query];
    }
    return {scores};
  }
  with_slopes &= !function_->only_shifts_scores();
  TileVar scores(products), slopes(products);
  const auto modify = [&](bool with_series) {
    Tile values = products, derivatives = products;
    // Otherwise what the two branches have in common is made ahead of them, and held beside the products.
    if (with_series)
      where_.for_each(
          [&](int query, int key) { where_.at(values, query, key) = pin(where_.at(values, query, key)); });
    TileFunction function = function_->over(first_key, values, scales_, with_series);
    where_.for_each([&](int query, int key) {
      where_.at(values, query, key) = function.value(query, key);
      if (with_slopes) where_.at(derivatives, query, key) = function.slope(query, key);
    });
    scores.set(values);
    slopes.set(derivatives);
  };
  Builder& b = first_key.builder();
  needs_series_ ? b.when(
                      b.rarely(*needs_series_), [&] { modify(true); }, [&] { modify(false); })
                : modify(false);
  return {scores.get(), with_slopes ? std::optional(slopes.get()) : std::nullopt};
}

Tile Scores::with_terms(Tile scores, Value first_key) const {
  const Value first_of_lane = first_key + where_.first_key(lane_index(first_key.builder()));
  if (work_.problem.alibi) add_alibi(scores, first_of_lane);
  if (work_.problem.bias != BiasType::kNone) add_bias(scores, first_of_lane);
  return scores;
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
