#include "templates/backward/spec.h"

#include "templates/backward/score_gradients.h"
#include "templates/backward/spill.h"

namespace attune::inline kernel_parts {
namespace {

// Waves that divide the channels begin at multiples of a power of two.
int padded(int channels, int parts) {
  return parts == 1 ? round_up(channels, 32)
                    : static_cast<int>(std::bit_ceil<unsigned>(std::max(channels, 64)));
}

TargetSpec with_two_products(const Variant& variant, int waves, int parts, int block_rows, int stages) {
  const auto& [arch, problem, schedule] = variant;
  TargetSpec spec{.arch = arch,
                  .type = problem.dtype,
                  .waves = waves,
                  .rows = waves / parts * schedule.rows_per_wave,
                  .rows_per_wave = schedule.rows_per_wave,
                  .matrix_rows = schedule.matrix_rows,
                  .block_rows = block_rows,
                  .stages = stages,
                  // A key mask moves the first key, and the first query, to any place in a block.
                  .page_rows = problem.key_mask ? 1 : 0,
                  .spreads_copies = true,
                  .priorities = schedule.priorities != Priorities::kNone,
                  .read_ahead = schedule.read_ahead};
  for (int channels : {problem.head_dim, problem.head_dim_v}) {
    spec.streams.push_back({problem.dtype, channels, padded(channels, parts)});
    spec.held.push_back({problem.dtype, channels, round_up(channels, 32)});
  }
  return spec;
}

// `sums` counts the columns of the gradients that a wave keeps, and `scores` the bytes for each of a step's.
Occupancy needs_of(const TargetSpec& spec, int sums, int score_bytes) {
  const Plan plan = make_plan(spec);
  int row_bytes = sums * 4 + spec.block_rows * score_bytes;
  for (const HeldSpec& held : spec.held) row_bytes += plan.in_registers(held) ? held.padded_columns * 2 : 0;
  return occupancy(spec, plan,
                   {.shared_bytes = plan.tile_bytes(spec.stages),
                    .registers = spec.rows_per_wave * row_bytes / 4 / wave_size(spec.arch),
                    .wide_sums = sums > 128 || spec.block_rows > 64});
}

// S and dP, and what the features keep beside them.
int score_bytes(const Problem& problem) {
  const bool keeps_more =
      problem.bias != BiasType::kNone || problem.tree_mask || problem.softcap ||
      (problem.score_mod && !traits_of(problem.score_mod.graph()).back().is_shifted_score);
  return keeps_more ? 12 : 8;
}

}  // namespace

BackwardSpec key_gradients_spec(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  BackwardSpec spec{with_two_products(variant, schedule.dkdv_waves, schedule.dkdv_parts,
                                      schedule.queries_per_block, schedule.dkdv_stages)};
  spec.target.row_values = kRowStatsValues;
  spec.for_d_v = sum_both_ways(spec.target, kForWeightGradients);
  spec.for_d_qk = sum_both_ways(spec.target, kForScores);
  const int channels = spec.target.streams[0].padded_columns + spec.target.streams[1].padded_columns;
  spec.needs = needs_of(spec.target, channels / schedule.dkdv_parts, score_bytes(variant.problem));
  return spec;
}

BackwardSpec query_gradients_spec(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  BackwardSpec spec{with_two_products(variant, schedule.waves, 1, schedule.keys_per_block, schedule.stages)};
  spec.target.hides_rows = variant.problem.key_mask;
  spec.for_d_qk = sum_both_ways(spec.target, kForScores);
  spec.needs = needs_of(spec.target, variant.padded_head_dim(), score_bytes(variant.problem));
  return spec;
}

// It is bound by memory, so it keeps as many bytes on their way as fit.
BackwardSpec spilled_spec(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const int rows = spilled_tile_rows(problem);
  BackwardSpec spec{.target = {.arch = arch,
                               .type = problem.dtype,
                               .waves = rows / schedule.rows_per_wave,
                               .rows = rows,
                               .rows_per_wave = schedule.rows_per_wave,
                               .matrix_rows = schedule.matrix_rows,
                               .block_rows = 64,
                               .stages = by_family(arch, /*cdna=*/2, /*hopper=*/4),
                               .streams = {spill_stream(problem, sum_layout(arch, schedule.matrix_rows)),
                                           {problem.dtype, problem.head_dim, variant.padded_head_dim()}},
                               .spreads_copies = true},
                    .for_d_qk = 1};
  spec.target.streams[spec.for_d_qk].sums_over_rows = true;
  if (make_plan(spec.target).tile_bytes(spec.target.stages) > max_shared_bytes(arch))
    spec.target.block_rows /= 2;
  spec.needs = needs_of(spec.target, variant.padded_head_dim(), /*score_bytes=*/2);
  return spec;
}

}  // namespace attune::inline kernel_parts
