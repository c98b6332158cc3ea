// Which backward Schedules can be built, and which are worth tuning. None of their keys changes a bit.
#include <fmt/format.h>

#include <span>

#include "core/contract.h"
#include "templates/attention/block_map.h"
#include "templates/backward/spec.h"
#include "templates/schedule/reason.h"
#include "templates/schedule/refinements.h"

namespace attune::inline kernel_parts {
namespace {

// A kernel's waves, the rows of its blocks, its stages, and the parts of its channels.
struct Tiling {
  int waves, block_rows, stages, parts = 1;
};

// In order of preference. The later ones serve the head sizes that rule out the earlier.
constexpr auto kCdnaKeys =
    std::to_array<Tiling>({{4, 64, 2}, {4, 32, 2}, {8, 32, 2}, {4, 32, 1}, {4, 32, 2, 2}, {4, 32, 1, 2}});
constexpr auto kCdnaQueries =
    std::to_array<Tiling>({{8, 64, 2}, {8, 32, 2}, {4, 64, 2}, {4, 32, 2}, {4, 32, 1}});
constexpr auto kHopperKeys =
    std::to_array<Tiling>({{8, 64, 3}, {12, 64, 3}, {8, 128, 3}, {8, 32, 4}, {8, 64, 2, 2}, {8, 32, 2, 2}});
constexpr auto kHopperQueries =
    std::to_array<Tiling>({{8, 128, 2}, {12, 64, 3}, {8, 64, 3}, {8, 64, 2}, {8, 32, 3}, {4, 32, 2}});
constexpr size_t kMostTilings = 3;
constexpr int kMostUndividedChannels = 320;  // Of K and V together.

// With the other masks most of dS is zeros that no kernel need touch, and a bias costs more than the
// products.
bool can_spill(const Problem& problem) {
  return !has_left_bound(problem) && !problem.key_mask && !problem.tree_mask && !skips_blocks(problem) &&
         problem.bias == BiasType::kNone;
}

Reason why_not_tiling(Arch arch, const Tiling& tiling, const std::array<const char*, 3>& names) {
  const bool is_hopper = by_family(arch, /*cdna=*/false, /*hopper=*/true);
  if (Reason reason = is_hopper ? unless_one_of(names[0], tiling.waves, {4, 8, 12})
                                : unless_one_of(names[0], tiling.waves, {4, 8}))
    return reason;
  if (Reason reason = unless_one_of(names[1], tiling.block_rows, {32, 64, 128})) return reason;
  return is_hopper ? unless_one_of(names[2], tiling.stages, {1, 2, 3, 4})
                   : unless_one_of(names[2], tiling.stages, {1, 2});
}

// ptxas fits a wgmma's sum within the registers that a thread has at launch.
Reason why_too_large(const BackwardSpec& spec, int channels) {
  const Arch arch = spec.target.arch;
  if (spec.target.waves > 8 && channels > 128) return "each of these waves can hold at most 128 channels";
  return why_too_much_shared(arch, spec.needs.shared_bytes);
}

Reason why_not_keys(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  if (Reason reason =
          why_not_tiling(arch, {schedule.dkdv_waves, schedule.queries_per_block, schedule.dkdv_stages},
                         {"dkdv_waves", "queries_per_block", "dkdv_stages"}))
    return reason;
  if (schedule.queries_per_block > band_queries(problem))
    return fmt::format("queries_per_block must be at most {} at this head size", band_queries(problem));
  if (Reason reason = unless_one_of("dkdv_parts", schedule.dkdv_parts, {1, 2})) return reason;
  if (schedule.dkdv_parts > 1 && variant.uses_wgmma() &&
      (schedule.dkdv_waves != 2 * kWarpgroupWaves || std::min(problem.head_dim, problem.head_dim_v) <= 64))
    return "dkdv_parts=2 needs two warpgroups, and head sizes over 64";
  return why_too_large(key_gradients_spec(variant), problem.head_dim + problem.head_dim_v);
}

Reason why_not_queries(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (Reason reason = why_not_tiling(variant.arch, {schedule.waves, schedule.keys_per_block, schedule.stages},
                                     {"waves", "keys_per_block", "stages"}))
    return reason;
  return why_too_large(query_gradients_spec(variant), variant.problem.head_dim);
}

Schedule schedule_of(Arch arch, const Tiling& keys, const Tiling& queries) {
  return {.kind = Template::kBackward,
          .waves = queries.waves,
          .rows_per_wave = by_family(arch, /*cdna=*/32, /*hopper=*/16),
          .keys_per_block = queries.block_rows,
          .stages = queries.stages,
          .matrix_rows = by_family(arch, /*cdna=*/32, /*hopper=*/kWgmmaRows),
          .dkdv_waves = keys.waves,
          .queries_per_block = keys.block_rows,
          .dkdv_stages = keys.stages,
          .dkdv_parts = keys.parts};
}

// Those that are legal and unlikely to spill. If all are likely to, the one that lacks the fewest registers.
std::vector<Tiling> fitting(Arch arch, const Problem& problem, std::span<const Tiling> all,
                            Reason (*why_not)(const Variant&), BackwardSpec (*spec_of)(const Variant&)) {
  const auto variant = [&](const Tiling& tiling) {
    return Variant{arch, problem, schedule_of(arch, tiling, tiling)};
  };
  const auto shortfall = [&](const Tiling& tiling) { return spec_of(variant(tiling)).needs.shortfall(); };
  std::vector<Tiling> legal(all.begin(), all.end());
  std::erase_if(legal, [&](const Tiling& tiling) { return why_not(variant(tiling)).has_value(); });
  const Tiling least = std::ranges::min(legal, {}, shortfall);
  if (shortfall(least) > 0) return {least};
  // Waves that divide the channels repeat two of the four products, which is a last resort.
  std::erase_if(legal,
                [&](const Tiling& tiling) { return shortfall(tiling) > 0 || tiling.parts > least.parts; });
  legal.resize(std::min(legal.size(), kMostTilings));
  return legal;
}

}  // namespace

Reason why_illegal_backward(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const Schedule plain = schedule_of(variant.arch, {}, {});
  // The matrix instruction is part of the contract, which fast numerics keep too.
  if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {plain.matrix_rows})) return reason;
  if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {plain.rows_per_wave}))
    return reason;
  if (schedule.stagger || schedule.persistent || schedule.channel_parts != 1 || schedule.shares_weights)
    return "stagger, persistent, channel_parts and shares_weights are keys of the forward pass";
  if (schedule.shares_scores || schedule.fp8_weights || schedule.skips_maxima || !schedule.lags)
    return "shares_scores, fp8_weights, skips_maxima and lags are keys of the forward pass";
  if (schedule.spills_scores && !can_spill(variant.problem))
    return "spills_scores takes no left window, chunk, key mask, tree mask, mask function, block map or bias";
  if (Reason reason = why_not_keys(variant)) return reason;
  if (Reason reason = why_not_queries(variant)) return reason;
  return why_not_refined(variant);
}

// The two kernels do not affect each other's speed, so each tiling is tried with the other kernel's first.
// Spilling is the rule on Hopper. AMD's chips have too many compute units for a pass of 1 GiB, and it is an
// exception.
std::vector<Schedule> backward_candidates(Arch arch, const Problem& problem) {
  using List = std::span<const Tiling>;
  const auto keys =
      fitting(arch, problem, by_family<List>(arch, kCdnaKeys, kHopperKeys), why_not_keys, key_gradients_spec);
  const auto queries = fitting(arch, problem, by_family<List>(arch, kCdnaQueries, kHopperQueries),
                               why_not_queries, query_gradients_spec);
  const bool spills = can_spill(problem) && by_family(arch, /*cdna=*/false, /*hopper=*/true);
  std::vector<Schedule> schedules;
  const auto add = [&](const Tiling& for_keys, const Tiling& for_queries, bool spills_scores) {
    Schedule schedule = schedule_of(arch, for_keys, for_queries);
    schedule.spills_scores = spills_scores;
    if (std::ranges::count(schedules, schedule) == 0) schedules.push_back(schedule);
  };
  for (const Tiling& tiling : keys) add(tiling, queries[0], spills);
  for (const Tiling& tiling : queries) add(keys[0], tiling, false);
  add(keys[0], queries[0], can_spill(problem));
  // At these head sizes dkdv can spill past ROCm's scratch limit, which only compiling shows. Then this
  // serves.
  if (is_amd(arch) && problem.head_dim + problem.head_dim_v > kMostUndividedChannels) {
    const auto divided = std::ranges::find_if(kCdnaKeys, [&](const Tiling& tiling) {
      return tiling.parts > 1 && !why_not_keys({arch, problem, schedule_of(arch, tiling, tiling)});
    });
    if (divided != kCdnaKeys.end()) add(*divided, queries[0], false);
  }
  return schedules;
}

}  // namespace attune::inline kernel_parts
