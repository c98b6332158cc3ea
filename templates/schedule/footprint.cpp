#include "templates/schedule/footprint.h"

#include "core/scratch_limit.h"
#include "templates/attention/block_map.h"
#include "templates/attention/spec.h"
#include "templates/forward/relay.h"
#include "templates/forward/wave_states.h"

namespace attune::inline kernel_parts {
namespace {

// For the tiles that a computing thread holds throughout the sweep, and what features add to them.
int tile_registers(const Variant& variant, bool holds_q) {
  const auto& [arch, problem, schedule] = variant;
  const int element = element_bytes(variant.product_dtype());
  const int queries = holds_q ? variant.depth_per_wave() * element : 0;
  const bool biased = problem.bias != BiasType::kNone;
  // Scores, weights and bias; or later in a step that shares them, all the waves' weights. fp8_weights are
  // left out: they spill a few registers, which costs less than a warpgroup.
  const int per_key = 4 + (schedule.fp8_weights ? 0 : element) + (biased ? 4 : 0);
  const int for_keys = std::max(schedule.keys_per_wave() * per_key,
                                schedule.shares_weights ? schedule.keys_per_block * element : 0);
  // A product in fp8 has a sum of its own, which without a lag takes the scores' place.
  const int sums = schedule.fp8_weights && schedule.lags ? 2 : 1;
  const int row_bytes = queries + for_keys + sums * variant.channels_per_wave() * 4;
  const int features = (problem.tree_mask ? 16 : 0) + (problem.alibi ? 4 : 0) + (biased ? 8 : 0) +
                       (skips_blocks(problem) ? 3 : 0);
  // Skipping the maxima keeps the scores while a run of their weights is made.
  const int for_skipping = schedule.skips_maxima ? by_family(arch, /*cdna=*/12, /*hopper=*/0) : 0;
  return schedule.rows_per_wave * row_bytes / 4 / wave_size(arch) + features + for_skipping;
}

// What the variant needs with its totals in those places. It gives them their offsets.
using Measure = std::function<Footprint(TotalPlaces)>;
using Fits = std::function<bool(const Footprint&)>;

// The current group's total is folded into at every segment, so it takes the fastest place that fits.
Footprint place_group(const Variant& variant, const Measure& measure, const Fits& fits) {
  if (const Footprint needs = measure({.group = {.in_registers = true}}); fits(needs)) return needs;
  for (int chunks = total_bytes(variant) / kChunkBytes; chunks > 0; --chunks) {
    if (const Footprint needs = measure({.group = {.shared_chunks = chunks}}); fits(needs)) return needs;
  }
  return measure({});
}

// The finished groups' total is seldom touched, and stays in private memory unless that passes ROCm's limit.
// Then it takes all that it can of shared memory and O, which leaves room for spills, and as few registers as
// will do.
Footprint place_finished(const Variant& variant, Footprint needs, const Measure& measure, const Fits& fits) {
  const auto tries = [&](const auto& change) {
    TotalPlaces places = needs.totals;
    change(places);
    const Footprint changed = measure(places);
    if (private_bytes(variant, places.finished) < 0 || !fits(changed)) return false;
    needs = changed;
    return true;
  };
  if (needs.excess_scratch_bytes == 0) return needs;
  while (tries([](TotalPlaces& places) { ++places.finished.shared_chunks; })) continue;
  while (needs.totals.finished.output_chunks < most_output_chunks(variant) &&
         tries([](TotalPlaces& places) { ++places.finished.output_chunks; }))
    continue;
  const auto add_registers = [&](TotalPlaces& places) {
    ++(private_bytes(variant, places.group) > 0 ? places.group : places.finished).register_chunks;
  };
  // Where workgroups share a unit's registers, those that seem free are too few to rely on.
  while (needs.excess_scratch_bytes > 0 && needs.workgroups_per_unit == 1 && tries(add_registers)) continue;
  return needs;
}

}  // namespace

Footprint footprint(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const TargetSpec spec = target_spec(variant);
  const Plan plan = make_plan(spec);
  const int staged = plan.tile_bytes(schedule.stages);
  const int chunk_each =
      schedule.waves * wave_size(variant.arch) * kChunkBytes;  // For all computing threads.
  // Waves exchange what they share after the product with K and before V's. Decode's maxima go first.
  const int maxima_offset = plan.idle_between_products && schedule.shares_weights ? 0 : staged;
  const int weights_offset =
      maxima_offset + (schedule.kind == Template::kDecode && schedule.shares_weights ? chunk_each : 0);
  const int scores = schedule.rows_per_wave * schedule.keys_per_block;
  const int exchanged = schedule.shares_scores     ? schedule.waves * scores * int{sizeof(float)}
                        : !schedule.shares_weights ? 0
                        : schedule.kind == Template::kPrefill
                            ? relay_bytes(variant)
                            : scores * element_bytes(spec.type) + chunk_each;
  const int tiles = std::max({staged, WaveStates(variant).bytes, weights_offset + exchanged});
  // The compiler keeps one more chunk beside what a kernel declares.
  const int most_private_bytes =
      scratch_limit_bytes(variant.arch, most_compute_units(variant.arch)) - kChunkBytes;
  const Measure measure = [&](TotalPlaces places) {
    auto& [group, finished] = places;
    group.shared_offset_bytes = tiles;
    finished.shared_offset_bytes = tiles + group.shared_chunks * chunk_each;
    finished.private_offset_bytes = private_bytes(variant, group);
    const int register_bytes = (group.in_registers ? total_bytes(variant) : 0) +
                               (group.register_chunks + finished.register_chunks) * kChunkBytes;
    const Demand demand{
        .shared_bytes = finished.shared_offset_bytes + finished.shared_chunks * chunk_each,
        .registers = tile_registers(variant, plan.in_registers(spec.held[kHeldQ])),
        .cold_registers = register_bytes / 4,
        .wide_sums = schedule.kind == Template::kPrefill && variant.channels_per_wave() > 128};
    return Footprint{occupancy(spec, plan, demand), places,
                     std::max(private_bytes(variant, places) - most_private_bytes, 0), maxima_offset,
                     weights_offset};
  };
  const Footprint least = measure({});
  if (!variant.problem.invariant()) return least;
  const auto leaving = [&](int workgroups) {
    const Fits fits = [&](const Footprint& needs) {
      return needs.shortfall() <= least.shortfall() && needs.shared_bytes <= max_shared_bytes(variant.arch) &&
             needs.workgroups_per_unit >= std::min(least.workgroups_per_unit, workgroups);
    };
    return place_finished(variant, place_group(variant, measure, fits), measure, fits);
  };
  // The totals cost no spill. They leave two workgroups to a unit that had them, unless that passes the
  // limit.
  const Footprint needs = leaving(2);
  return needs.excess_scratch_bytes == 0 ? needs : leaving(1);
}

}  // namespace attune::inline kernel_parts
