#include "templates/schedule/footprint.h"

#include "templates/attention/spec.h"
#include "templates/forward/wave_states.h"

namespace attune::inline kernel_parts {
namespace {

// For the tiles that a computing thread holds throughout the sweep, and what features add to them.
int tile_registers(const Variant& variant, bool holds_q) {
  const auto& [arch, problem, schedule] = variant;
  const int element = element_bytes(variant.product_dtype());
  const int queries = holds_q ? variant.padded_head_dim() * element : 0;
  const bool biased = problem.bias != BiasType::kNone;
  // Scores, weights and bias; or later in a step that shares them, all the waves' weights.
  const int per_key = 4 + element + (biased ? 4 : 0);
  const int for_keys = std::max(schedule.keys_per_wave() * per_key,
                                schedule.shares_weights ? schedule.keys_per_block * element : 0);
  const int row_bytes = queries + for_keys + variant.channels_per_wave() * 4;
  const int features = (problem.tree_mask ? 16 : 0) + (problem.alibi ? 4 : 0) + (biased ? 8 : 0);
  return schedule.rows_per_wave * row_bytes / 4 / wave_size(arch) + features;
}

}  // namespace

Footprint footprint(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const TargetSpec spec = target_spec(variant);
  const Plan plan = make_plan(spec);
  const int staged = plan.tile_bytes(schedule.stages);
  const int chunk_each =
      schedule.waves * wave_size(variant.arch) * kChunkBytes;  // For all computing threads.
  // Waves exchange their maxima, and then their weights and sums, after the product with K and before V's.
  const int maxima_offset = plan.idle_between_products ? 0 : staged,
            weights_offset = maxima_offset + chunk_each;
  const int weight_bytes = schedule.rows_per_wave * schedule.keys_per_block * element_bytes(spec.type);
  const int exchange_end = schedule.shares_weights ? weights_offset + weight_bytes + chunk_each : 0;
  const int tiles = std::max({staged, WaveStates(variant).bytes, exchange_end});
  const auto with_group = [&](TotalPlace place) {
    const Demand demand{
        .shared_bytes = tiles + place.shared_chunks * chunk_each,
        .registers = tile_registers(variant, plan.in_registers(spec.held[kHeldQ])),
        .cold_registers = place.in_registers ? total_bytes(variant) / 4 : 0,
        .wide_sums = schedule.kind == Template::kPrefill && variant.channels_per_wave() > 128};
    return Footprint{occupancy(spec, plan, demand), place, maxima_offset, weights_offset};
  };
  const Footprint least = with_group({});
  if (!variant.problem.invariant()) return least;
  // The total takes the fastest place that costs no spill, and leaves two workgroups to a unit that had them.
  const auto fits = [&](const Footprint& needs) {
    return needs.shortfall() <= least.shortfall() && needs.shared_bytes <= max_shared_bytes(variant.arch) &&
           needs.workgroups_per_unit >= std::min(least.workgroups_per_unit, 2);
  };
  if (const Footprint needs = with_group({.in_registers = true}); fits(needs)) return needs;
  for (int chunks = total_bytes(variant) / kChunkBytes; chunks > 0; --chunks) {
    const Footprint needs = with_group({.shared_chunks = chunks, .shared_offset_bytes = tiles});
    if (fits(needs)) return needs;
  }
  return least;
}

}  // namespace attune::inline kernel_parts
