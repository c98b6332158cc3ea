#include "core/integer.h"
#include "templates/tile/cdna/cdna.h"

namespace attune::inline kernel_parts {

namespace {

// A block that is stored as it arrives. A plain read takes a chunk from each row, and a transposing one an
// MFMA's columns from a few rows: 4 neighbours of a 16-bit type, and two such runs of fp8.
SharedLayout untransposed(const TargetSpec& spec, const StreamSpec& stream) {
  const int element = element_bytes(spec.type), chunk_bytes = kChunkElements * element;
  const int columns_bytes = spec.matrix_rows * element;
  SharedLayout tile = swizzled(spec, spec.block_rows, stream.padded_columns, columns_bytes);
  if (!stream.sums_over_rows || spec.gathers_columns()) {
    // With 16 rows, the lanes that read together have two neighbouring chunks of fp8.
    const bool is_wide = spec.direct_loads || (spec.matrix_rows == 16 && traits(spec.arch).double_rate_fp8);
    tile.piece_bytes = is_wide ? std::max(chunk_bytes, traits(spec.arch).direct_load_bytes) : chunk_bytes;
  } else if (is_fp8(spec.type)) {
    tile.pieces_together = std::min(tile.panel_bytes / columns_bytes, 2);
    tile.spread = 2;
  } else if (stream.sums_both_ways && spec.matrix_rows > 16) {
    tile.piece_bytes = chunk_bytes;
    tile.pieces_together = columns_bytes / chunk_bytes;
  }
  return tile;
}

}  // namespace

Plan cdna_plan(const TargetSpec& spec) {
  const int element = element_bytes(spec.type);
  const int direct_bytes = spec.direct_loads ? traits(spec.arch).direct_load_bytes : 0;
  // A direct load fills whole rows of one panel.
  const int panel_bytes = untransposed(spec, spec.streams[0]).panel_bytes;
  const int most_lanes_per_row = direct_bytes > 0 && spec.has_transposing_reads() ? panel_bytes / direct_bytes
                                 : spec.keeps_rows                                ? 8
                                                                                  : 16;
  Plan plan{.layout = sum_layout(spec.arch, spec.matrix_rows),
            .through_registers = true,
            .copy = plan_copy(spec, spec.waves, most_lanes_per_row),
            .pairs_runs = true,
            // Waves that never wait for each other may be at different streams.
            .overlaid = spec.stages == 1 && spec.one_stream_at_a_time &&
                        (spec.waves_share_blocks() || spec.waves == 1)};
  plan.idle_between_products = plan.overlaid && spec.streams.size() > 1;
  plan.direct_bytes = direct_bytes;
  if (direct_bytes > 0 && plan.copy.gathered)
    plan.lookup_bytes = spec.waves * plan.copy.lanes * plan.copy.rows_per_lane() * int{sizeof(int32_t)};
  // Each wave has a place of its own for its rows.
  for (const HeldSpec& held : spec.held) {
    if (held.in_registers) continue;
    plan.held.push_back(swizzled(spec, spec.waves * spec.rows_per_wave, held.padded_columns, kChunkBytes));
  }
  for (const StreamSpec& stream : spec.streams) {
    if (plan.transposes(stream)) {
      plan.blocks.push_back(swizzled(spec, stream.padded_columns, spec.block_rows, kChunkElements * element));
      plan.blocks.back().shuffles_rows = true;
    } else {
      plan.blocks.push_back(untransposed(spec, stream));
    }
  }
  return plan;
}

Occupancy cdna_occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand) {
  constexpr int kSimdsPerUnit = 4;
  // Beside the tiles: addresses, each row's state, and operands on their way from LDS. With the first figure
  // the compiler can keep every address in a register, and the second is the least that it can do with.
  constexpr int kOtherRegisters = 56, kLeastOtherRegisters = 20;
  constexpr int kRowRegisters = 6;  // For each further row that a lane has.
  // A held matrix in LDS has fragments on their way too, for each of a lane's rows.
  constexpr int kRegistersAhead = 16;
  const int for_held = plan.held.empty() ? 0 : spec.rows_per_wave / spec.matrix_rows * kRegistersAhead;
  const int registers =
      demand.registers + demand.cold_registers + staging_registers(spec, plan) + for_held + kOtherRegisters;
  const int waves_per_simd = std::clamp(kRegisterFile / registers, 1, 4);
  const int asked = spec.workgroups_per_unit;
  const int workgroups = std::max(std::min(asked > 0 ? asked : waves_per_simd * kSimdsPerUnit / spec.waves,
                                           max_shared_bytes(spec.arch) / demand.shared_bytes),
                                  1);
  const int budget = kRegisterFile / ceil_div(workgroups * spec.waves, kSimdsPerUnit) / 8 * 8;
  // Staggering needs two waves on a SIMD, and gains more than it costs to recompute addresses. So does a
  // tile of twice the rows, where one block serves both products.
  const bool squeezed = registers > budget && (spec.stagger || spec.keeps_rows || asked > 0);
  const int least_other = kLeastOtherRegisters + (spec.rows_per_wave / spec.matrix_rows - 1) * kRowRegisters;
  return {.threads = spec.waves * wave_size(spec.arch),
          .shared_bytes = demand.shared_bytes,
          .registers = squeezed ? registers - kOtherRegisters + least_other : registers,
          .workgroups_per_unit = workgroups,
          .register_budget = budget,
          .fragments_ahead = registers - demand.cold_registers > budget       ? 2
                             : budget == kRegisterFile && spec.spreads_copies ? 6
                                                                              : 4};
}

}  // namespace attune::inline kernel_parts
