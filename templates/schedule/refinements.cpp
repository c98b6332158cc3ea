#include "templates/schedule/refinements.h"

#include "templates/attention/spec.h"
#include "templates/schedule/footprint.h"

namespace attune {
namespace {

constexpr int kSimdsPerUnit = 4, kMostWavesPerSimd = 4;

bool is_cdna(const Variant& variant) { return by_family(variant.arch, /*cdna=*/true, /*hopper=*/false); }

// The variant with one key at its default.
template <class Key>
Variant without(Variant variant, Key Schedule::* key) {
  variant.schedule.*key = Schedule{}.*key;
  return variant;
}

Reason why_not_queries(const Variant& variant) {
  if (variant.schedule.queries == Queries::kAuto) return std::nullopt;
  if (variant.uses_wgmma() && !variant.schedule.lags)
    return "with lags=0 wgmma reads its queries from shared memory";
  if (is_cdna(variant) && variant.schedule.kind != Template::kPrefill)
    return "on AMD only prefill can move its queries";
  const auto in_registers = [](const Variant& one) { return target_spec(one).held[kHeldQ].in_registers; };
  if (in_registers(variant) != in_registers(without(variant, &Schedule::queries))) return std::nullopt;
  return fmt::format("queries=auto is {} here", to_string(variant.schedule.queries));
}

Reason why_not_priorities(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (schedule.priorities == Priorities::kAuto) return std::nullopt;
  const bool is_backward = schedule.kind == Template::kBackward;
  if (!is_cdna(variant) ||
      !(is_backward ? schedule.waves == 8 || schedule.dkdv_waves == 8 : schedule.stagger))
    return "priorities is for waves that take turns on AMD: staggered ones, or eight in the backward pass";
  if (schedule.priorities == Priorities::kNone) return std::nullopt;
  if (is_backward) return "in the backward pass priorities must be auto or none";
  if (target_spec(variant).heavy_vector_work !=
      target_spec(without(variant, &Schedule::priorities)).heavy_vector_work)
    return std::nullopt;
  return fmt::format("priorities=auto is {} here", to_string(schedule.priorities));
}

Reason why_not_direct(const Variant& variant) {
  if (!variant.schedule.direct_loads) return std::nullopt;
  const TargetSpec spec = target_spec(variant);
  const Plan plan = make_plan(spec);
  if (spec.streams[kStreamK].type != spec.type || spec.hides_rows || spec.streams.back().interleaved)
    return "direct_loads takes no narrower cache, key mask or vectorized pages";
  if (plan.copy.gathered && plan.copy.transposing)
    return "on this chip direct_loads takes no pages this small";
  for (size_t stream = 0; stream < spec.streams.size(); ++stream) {
    if (!plan.sends_directly(spec.streams[stream])) continue;
    const SharedLayout& tile = plan.blocks[stream];
    const int row_bytes = spec.streams[stream].columns * element_bytes(spec.type);
    if (tile.piece_bytes % plan.direct_bytes != 0 || row_bytes % plan.direct_bytes != 0 ||
        plan.copy.span * tile.panel_bytes < plan.copy.lanes * plan.direct_bytes ||
        (plan.copy.gathered && plan.copy.lanes_per_row * plan.direct_bytes != tile.panel_bytes))
      return "a wave's share of a page is too small or too finely swizzled for direct_loads";
  }
  return std::nullopt;
}

Reason why_not_evicting(const Variant& variant) {
  if (!variant.schedule.evicts_first) return std::nullopt;
  if (!is_cdna(variant)) return "evicts_first is for AMD";
  if (variant.schedule.kind != Template::kDecode)
    return "only decode reads K and V once, as evicts_first needs";
  if (make_plan(target_spec(variant)).copy.gathered || variant.schedule.direct_loads)
    return "this cache is read by loads that take no evicts_first";
  return std::nullopt;
}

// On AMD the compiler is told the waves on a SIMD, so only a count that changes those is another kernel.
Reason why_not_occupancy(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const int asked = schedule.workgroups_per_unit;
  if (asked == 0) return std::nullopt;
  if (Reason reason = unless_one_of("workgroups_per_unit", asked, {0, 1, 2, 3, 4, 6, 8})) return reason;
  const int waves = schedule.waves + (is_cdna(variant) ? 0 : kWarpgroupWaves);
  if (asked * waves > kSimdsPerUnit * kMostWavesPerSimd)
    return "workgroups_per_unit leaves too few registers";
  if (is_cdna(variant) && asked * waves % kSimdsPerUnit != 0)
    return "workgroups_per_unit must give each SIMD as many waves";
  if (footprint(variant).workgroups_per_unit != asked) return "shared memory holds fewer workgroups_per_unit";
  const int usual = footprint(without(variant, &Schedule::workgroups_per_unit)).workgroups_per_unit;
  const auto per_simd = [&](int workgroups) { return std::max(workgroups * waves / kSimdsPerUnit, 1); };
  if (per_simd(asked) == per_simd(usual)) return fmt::format("workgroups_per_unit=0 gives {} here", usual);
  return std::nullopt;
}

}  // namespace

Reason why_not_refined(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  const bool is_prefill = schedule.kind == Template::kPrefill;
  if (!is_cdna(variant) && schedule.read_ahead != 0) return "read_ahead is for AMD";
  if (Reason reason = unless_one_of("read_ahead", schedule.read_ahead, {-1, 0, 1, 2})) return reason;
  if (schedule.direct_loads && (!is_cdna(variant) || schedule.kind == Template::kBackward))
    return "direct_loads is for the forward pass on AMD";
  if (!schedule.interleaves && !(is_cdna(variant) && is_prefill)) return "interleaves is for prefill on AMD";
  if (Reason reason = why_not_priorities(variant)) return reason;
  if (Reason reason = unless_one_of("heads_together", schedule.heads_together, {0, 8, 16, 32, 64}))
    return reason;
  if (schedule.heads_together > 0 && (!is_prefill || schedule.persistent))
    return "heads_together is for prefill that is not persistent";
  if (Reason reason = unless_one_of("list_cuts", schedule.list_cuts, {1, 2, 4})) return reason;
  if (!schedule.list_mixes && !is_prefill) return "list_mixes is for prefill";
  if (schedule.kind == Template::kBackward) {
    if (schedule.queries == Queries::kAuto && schedule.workgroups_per_unit == 0 && !schedule.evicts_first &&
        schedule.list_cuts == 1)
      return std::nullopt;
    return "queries, workgroups_per_unit, evicts_first and list_cuts are keys of the forward pass";
  }
  for (const auto rule : {why_not_queries, why_not_direct, why_not_evicting, why_not_occupancy}) {
    if (Reason reason = rule(variant)) return reason;
  }
  return std::nullopt;
}

}  // namespace attune
