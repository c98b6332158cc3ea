#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/contract.h"
#include "templates/attention/spec.h"
#include "templates/backward/spec.h"
#include "templates/schedule/footprint.h"
#include "templates/schedule/reason.h"
#include "templates/schedule/refinements.h"
#include "templates/tile/records.h"

namespace attune {
namespace {

Reason why_not_on_cdna(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (Reason reason = unless_one_of("waves", schedule.waves, {1, 2, 4, 8})) return reason;
  if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {16, 32})) return reason;
  if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16, 32, 48, 64})) return reason;
  if (Reason reason = unless_one_of("keys_per_block", schedule.keys_per_block, {32, 64, 128, 256}))
    return reason;
  if (schedule.direct_loads && schedule.stages != 3) return "direct_loads needs 3 stages";
  if (Reason reason = schedule.direct_loads ? std::nullopt : unless_one_of("stages", schedule.stages, {1, 2}))
    return reason;
  if (schedule.shares_weights && schedule.stages != 1) return "shares_weights needs 1 stage on AMD";
  if (schedule.channel_parts > schedule.waves) return "channel_parts must divide waves";
  if (schedule.rows_per_wave % schedule.matrix_rows != 0)
    return "rows_per_wave must be a multiple of matrix_rows";
  if (schedule.keys_per_wave() < 32) return "each wave needs at least 32 keys of a block";
  if (schedule.stagger && (schedule.waves != 8 || schedule.stages < 2))
    return "stagger needs 8 waves and at least 2 stages";
  return std::nullopt;
}

Reason why_not_on_hopper(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (schedule.stages < 1 || schedule.stages > 8)
    return fmt::format("stages must be from 1 to 8, not {}", schedule.stages);
  if (schedule.kind == Template::kDecode) {
    if (Reason reason = unless_one_of("waves", schedule.waves, {2, 4, 8})) return reason;
    if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {16})) return reason;
    if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16, 32})) return reason;
    if (Reason reason = unless_one_of("keys_per_block", schedule.keys_per_block, {32, 64, 128, 256}))
      return reason;
    if (schedule.channel_parts > schedule.waves) return "channel_parts must divide waves";
    const int least_keys = is_fp8(variant.problem.dtype) ? 32 : 16;
    if (schedule.keys_per_wave() < least_keys)
      return fmt::format("each wave needs at least {} keys of a block", least_keys);
    return std::nullopt;
  }
  if (Reason reason = unless_one_of("waves", schedule.waves, {4, 8, 12})) return reason;
  if (Reason reason = unless_one_of("matrix_rows", schedule.matrix_rows, {16, 64})) return reason;
  if (Reason reason = unless_one_of("rows_per_wave", schedule.rows_per_wave, {16})) return reason;
  if (schedule.keys_per_block < 32 || schedule.keys_per_block > 256 || schedule.keys_per_block % 16 != 0) {
    return fmt::format("keys_per_block must be a multiple of 16 from 32 to 256, not {}",
                       schedule.keys_per_block);
  }
  if (schedule.waves % (kWarpgroupWaves * schedule.channel_parts) != 0)
    return "channel_parts must divide the warpgroups";
  if (schedule.channel_parts > 1 && variant.channels_per_wave() < 64)
    return "each channel part needs at least 64 channels";
  const int most_channels = schedule.waves > 8 ? 128 : 256;
  if (variant.channels_per_wave() > most_channels)
    return fmt::format("each of these waves can hold at most {} channels", most_channels);
  const Plan plan = make_plan(target_spec(variant));
  if (plan.through_registers && !std::has_single_bit<unsigned>(schedule.keys_per_block)) {
    return "keys_per_block must be a power of two for fp8, vectorized pages or a key mask";
  }
  if (plan.overlaid && schedule.lags && schedule.stages < 2) return "V within K needs 2 stages";
  if (!variant.uses_wgmma() && !is_fp8(variant.problem.dtype))
    return "only fp8 prefill has a use for matrix_rows=16";
  if (schedule.stagger && !variant.uses_wgmma()) return "stagger needs matrix_rows=64";
  if (schedule.stagger && schedule.waves < 8) return "stagger needs at least 8 waves";
  if (schedule.stagger && schedule.shares_weights && schedule.stages < 2)
    return "with shares_weights stagger needs 2 stages, since it works on two blocks at once";
  return std::nullopt;
}

Reason why_not_sharing(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (schedule.kind == Template::kDecode) {
    if (schedule.channel_parts == schedule.waves && variant.problem.invariant()) return std::nullopt;
    return "in decode shares_weights needs invariant numerics, and as many channel_parts as waves";
  }
  // The waves that share weights meet at barriers, so none of them may sit a sweep out.
  if (variant.uses_wgmma() && schedule.slices() == kWarpgroupWaves && schedule.channel_parts > 1 &&
      !schedule.lags)
    return std::nullopt;
  return "in prefill shares_weights needs matrix_rows=64, one warpgroup for each of the channel_parts, and "
         "lags=0";
}

Reason why_not_sharing_scores(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  if (by_family(arch, /*cdna=*/false, /*hopper=*/true) || schedule.kind != Template::kDecode ||
      schedule.channel_parts != schedule.waves || problem.invariant())
    return "shares_scores needs fast decode on AMD, with as many channel_parts as waves";
  const int share = variant.depth_per_wave();
  if (is_fp8(problem.dtype) || variant.depth_parts() < 2 || problem.head_dim % share != 0)
    return "shares_scores needs 16-bit queries whose channels divide into equal multiples of 64";
  constexpr int kMostPanelChannels = 128;
  if (!std::has_single_bit<unsigned>(share) && share % std::gcd(problem.head_dim, kMostPanelChannels) != 0)
    return "with shares_scores a wave's channels would begin within a panel of shared memory";
  return std::nullopt;
}

Reason why_not_fp8_weights(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  if (!is_fp8(problem.dtype) || !variant.uses_wgmma() || schedule.keys_per_block != 128 ||
      schedule.channel_parts > 1)
    return "fp8_weights needs fp8 queries, matrix_rows=64, keys_per_block=128 and one channel part";
  if (problem.head_dim % 128 != 0 || problem.head_dim_v % 128 != 0 || problem.key_mask || problem.v_in_k ||
      problem.layout == KvLayout::kVectorized)
    return "fp8_weights needs head sizes that are multiples of 128, and takes no key mask, vectorized pages "
           "or V within K";
  return std::nullopt;
}

Reason why_not_skipping(const Variant& variant) {
  const Schedule& schedule = variant.schedule;
  if (schedule.has_lag() && !schedule.stagger)
    return "with a lag skips_maxima needs stagger, since softmax then waits for both products";
  if (schedule.shares_weights || variant.problem.dropout || variant.problem.invariant())
    return "skips_maxima takes no shares_weights, dropout or invariant numerics";
  if (variant.problem.largest_scores) return "skips_maxima cannot give the largest scores";
  return std::nullopt;
}

Reason why_not_sparse(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  if (problem.lists_pages() && problem.page_size % schedule.keys_per_block != 0)
    return "with page lists keys_per_block must divide the page size";
  if (problem.has_records() && make_plan(target_spec(variant)).copy.lanes_per_row != kRecordLanes)
    return "for records each wave must copy more keys of a block";
  return std::nullopt;
}

// The part of the invariant contract that a Schedule could change: the keys that one softmax step takes, and
// on CDNA the matrix instruction. Hopper's two instructions give the same bits.
Reason why_not_invariant(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const int keys = step_keys(arch, problem);
  const int matrix_rows = std::max(problem.head_dim, problem.head_dim_v) > 256 ? 16 : 32;
  if (schedule.divides_keys())
    return "with invariant numerics waves cannot divide the keys; raise channel_parts";
  const int most = keys * schedule.key_parts();
  const int least = schedule.key_parts() > 1 ? std::max(keys, kKeysPerSum * schedule.waves) : most;
  if (schedule.keys_per_block < least || schedule.keys_per_block > most) {
    return least == most
               ? fmt::format("the invariant contract has keys_per_block={}", least)
               : fmt::format("the invariant contract has keys_per_block from {} to {}", least, most);
  }
  if (by_family(arch, /*cdna=*/true, /*hopper=*/false) && schedule.matrix_rows != matrix_rows)
    return fmt::format("the invariant contract has matrix_rows={}", matrix_rows);
  return std::nullopt;
}

}  // namespace

Reason why_illegal(const Variant& variant) {
  if (Reason reason = why_unsupported(variant.arch, variant.problem)) return reason;
  const Schedule& schedule = variant.schedule;
  if (variant.problem.backward() != (schedule.kind == Template::kBackward))
    return "the backward template goes with pass=backward, and the others with the forward pass";
  if (variant.problem.backward()) return why_illegal_backward(variant);
  if (schedule.spills_scores ||
      (schedule.dkdv_waves | schedule.queries_per_block | schedule.dkdv_stages | schedule.dkdv_parts) != 0)
    return "spills_scores, queries_per_block and the dkdv keys are for the backward pass";
  if (Reason reason = unless_one_of("channel_parts", variant.schedule.channel_parts, {1, 2, 4}))
    return reason;
  if (Reason reason = schedule.shares_weights ? why_not_sharing(variant) : std::nullopt) return reason;
  if (Reason reason = schedule.shares_scores ? why_not_sharing_scores(variant) : std::nullopt) return reason;
  if (Reason reason = schedule.fp8_weights ? why_not_fp8_weights(variant) : std::nullopt) return reason;
  if (Reason reason = schedule.skips_maxima ? why_not_skipping(variant) : std::nullopt) return reason;
  if (!schedule.lags && schedule.kind != Template::kPrefill) return "lags is for prefill";
  if (schedule.stagger && !schedule.has_lag() && !(schedule.shares_weights && variant.uses_wgmma()))
    return "only prefill can stagger, and only with a lag or shares_weights";
  if (variant.schedule.persistent &&
      by_family(variant.arch, /*cdna=*/true, /*hopper=*/variant.schedule.kind != Template::kPrefill)) {
    return "only prefill on sm_90a can be persistent";
  }
  if (Reason reason = by_family(variant.arch, why_not_on_cdna, why_not_on_hopper)(variant)) return reason;
  if (Reason reason = why_not_sparse(variant)) return reason;
  if (Reason reason = variant.problem.invariant() ? why_not_invariant(variant) : std::nullopt) return reason;
  if (Reason reason = why_not_refined(variant)) return reason;
  return why_too_much_shared(variant.arch, footprint(variant).shared_bytes);
}

}  // namespace attune
