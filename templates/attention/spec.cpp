#include "templates/attention/spec.h"

#include "templates/attention/scores.h"
#include "templates/tile/plan.h"

namespace attune::inline kernel_parts {
namespace {

static_assert(kChunkElements == kChunkChannels);

// A matrix's first `columns` and the rest, as streams whose stages come free one by one.
std::vector<StreamSpec> two_parts_of(StreamSpec whole, int columns) {
  whole.sums_over_rows = true;
  StreamSpec lower = whole, upper = whole;
  lower.columns = lower.padded_columns = upper.first_column = columns;
  upper.columns -= columns;
  upper.padded_columns -= columns;
  return {lower, upper};
}

}  // namespace

TargetSpec target_spec(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const bool is_prefill = schedule.kind == Template::kPrefill;
  const int channels = variant.padded_head_dim();
  const bool hopper_has_room_for_q =
      is_prefill ? channels <= 128 && schedule.waves <= 8 && variant.channels_per_wave() <= 128
                 : channels <= 256;
  const bool has_room_for_q = schedule.queries == Queries::kAuto
                                  ? by_family(arch, /*cdna=*/true, hopper_has_room_for_q)
                                  : schedule.queries == Queries::kRegisters;
  const bool heavy_vector_work = problem.head_dim + problem.head_dim_v < 256 || is_fp8(problem.dtype) ||
                                 problem.invariant() || has_costly_scores(problem);
  const bool waves_own_keys = schedule.key_parts() == schedule.waves;
  // A key mask moves key 0 to any place in a page, and listed tokens are anywhere.
  const bool has_aligned_pages =
      problem.page_size != kAnyPageSize && !problem.key_mask && !problem.lists_tokens();
  TargetSpec spec{
      .arch = arch,
      .type = variant.product_dtype(),
      .waves = schedule.waves,
      .rows = schedule.rows_per_workgroup(),
      .rows_per_wave = schedule.rows_per_wave,
      .matrix_rows = schedule.matrix_rows,
      .block_rows = schedule.keys_per_block,
      .stages = schedule.stages,
      .stagger = schedule.stagger && schedule.has_lag(),
      .streams = {{problem.kv_dtype(), problem.head_dim, channels, /*waves_own_rows=*/waves_own_keys},
                  {.type = problem.kv_dtype(),
                   .columns = problem.head_dim_v,
                   .padded_columns = variant.padded_head_dim_v(),
                   .waves_own_rows = waves_own_keys && schedule.channel_parts == 1,
                   .sums_over_rows = true,
                   .lag = schedule.has_lag() ? 1 : 0,
                   .interleaved = problem.layout == KvLayout::kVectorized,
                   .stays_narrow = schedule.fp8_weights}},
      .held = {{problem.dtype, std::min(problem.head_dim, variant.depth_per_wave()), variant.depth_per_wave(),
                has_room_for_q}},
      .page_rows = !problem.paged()    ? 0
                   : has_aligned_pages ? problem.page_size
                                       : 1,
      .hides_rows = problem.key_mask,
      .record = problem.record,
      .one_stream_at_a_time = true,
      .streams_within_first = problem.v_in_k,
      // Double-buffer Q, except in invariant mode, which keeps its running total in that shared memory.
      .prefetches_held = schedule.persistent && !problem.invariant(),
      .heavy_vector_work = schedule.priorities == Priorities::kAuto
                               ? heavy_vector_work
                               : schedule.priorities == Priorities::kRanked,
      .direct_loads = schedule.direct_loads,
      .interleaves = schedule.interleaves,
      .priorities = schedule.priorities != Priorities::kNone,
      .evicts_first = schedule.evicts_first,
      .read_ahead = schedule.read_ahead,
      .workgroups_per_unit = schedule.workgroups_per_unit};
  // With no lag, a block of K that holds V serves both products.
  const bool holds_v = problem.v_in_k && spec.lag() == 0 && variant.padded_head_dim_v() <= channels;
  // On CDNA, shared weights wait in the block's place between the two products.
  const bool is_replaced = schedule.shares_weights && by_family(arch, /*cdna=*/true, /*hopper=*/false);
  if (holds_v && is_prefill && schedule.shares_weights && !make_plan(spec).through_registers) {
    spec.streams = two_parts_of(spec.streams[kStreamK], variant.channels_per_wave());
    spec.streams.back().freed_late = schedule.stagger;
    spec.streams_within_first = false;
  } else if (holds_v && !is_replaced && can_keep_rows(spec, variant.channels_per_wave())) {
    spec.streams[kStreamK].waves_own_rows = spec.streams[kStreamV].waves_own_rows;
    spec.streams.pop_back();
    spec.keeps_rows = true;
    sum_both_ways(spec, kStreamK);
  }
  spec.spreads_copies =
      spec.lag() == 0 && (spec.direct_loads || (spec.gathers_columns() && !schedule.shares_scores));
  return spec;
}

}  // namespace attune::inline kernel_parts
