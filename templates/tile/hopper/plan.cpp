#include "core/integer.h"
#include "templates/tile/hopper/hopper.h"
#include "templates/tile/hopper/ring.h"

namespace attune::inline kernel_parts {

int barrier_bytes(const TargetSpec& spec) {
  return (spec.streams.size() * spec.stages + spec.held.size() * 2) * Ring::kBarrierBytesPerStage +
         kBroadcastBytes + kPostBytes;
}

Plan hopper_plan(const TargetSpec& spec) {
  const auto converts = [](const StreamSpec& stream) { return is_fp8(stream.type) || stream.interleaved; };
  const bool stays_narrow = spec.streams.back().stays_narrow;
  Plan plan{
      .layout = sum_layout(spec.arch, spec.matrix_rows),
      .through_registers = !stays_narrow && (spec.hides_rows || std::ranges::any_of(spec.streams, converts)),
      .pairs_runs = is_fp8(spec.tile_type()),
      .value_bytes = spec.row_values * spec.block_rows * int{sizeof(float)}};
  if (plan.through_registers) {
    // In a transposing copy, lanes that write different columns meet in one bank. So few share a row.
    plan.copy = plan_copy(spec, kWarpgroupWaves, /*most_lanes_per_row=*/must_transpose(spec) ? 4 : 16);
  } else {
    // Plain copies have time to spare, so gathering serves every page size.
    const int rows = spec.block_rows / kWarpgroupWaves;
    plan.copy = {wave_size(spec.arch), /*lanes_per_row=*/8, rows, /*span=*/rows, /*gathered=*/true};
  }

  const auto whole_panels = [&](int rows, int columns) {
    return swizzled(spec, rows, round_up(columns, 64), kChunkBytes);
  };
  for (const HeldSpec& held : spec.held) plan.held.push_back(whole_panels(spec.rows, held.padded_columns));
  for (const StreamSpec& stream : spec.streams) {
    plan.blocks.push_back(plan.transposes(stream)
                              ? swizzled(spec, stream.padded_columns, spec.block_rows, kChunkBytes)
                              : whole_panels(spec.block_rows, stream.padded_columns));
    // fp8 moves like a 16-bit matrix of half as many columns.
    if (stream.stays_narrow) plan.blocks.back() = whole_panels(stream.padded_columns, spec.block_rows / 2);
    if (stays_narrow) plan.arrivals.push_back(whole_panels(spec.block_rows, stream.padded_columns / 2));
    if (stream.piece_bytes > 0) plan.blocks.back().panel_bytes = stream.piece_bytes;
  }
  const SharedLayout first = plan.blocks[0];
  plan.overlaid = spec.streams_within_first && !plan.through_registers &&
                  std::ranges::max(plan.blocks, {}, &SharedLayout::row_bytes).row_bytes == first.row_bytes;
  if (plan.overlaid) std::ranges::fill(plan.blocks, first);

  // Once a wgmma has finished, ptxas 12.4 to 13.0 may give its operand's registers to a later wgmma's, even
  // if the loop's next step needs them. With a lag both products run at once, and it keeps the two apart.
  plan.loads_held = spec.matrix_rows != kWgmmaRows || spec.lag() > 0;
  // Rows that move on into registers free their place early, and need no second one.
  const auto in_registers = [&](const HeldSpec& held) { return plan.in_registers(held); };
  const int with_two = plan.tile_bytes(spec.stages) + plan.held_bytes() + barrier_bytes(spec);
  if (spec.prefetches_held && !std::ranges::all_of(spec.held, in_registers) &&
      with_two <= max_shared_bytes(spec.arch)) {
    plan.held_stages = 2;
  }
  return plan;
}

Occupancy hopper_occupancy(const TargetSpec& spec, const Plan& plan, const Demand& demand) {
  constexpr int kMostRegisters = 255;
  constexpr int kOtherRegisters = 28, kPlainCopyRegisters = 32, kOtherStagingRegisters = 48;
  // A workgroup takes this much shared memory on top of its own, from this total.
  constexpr int kReservedBytes = 1024, kUnitBytes = 228 * 1024;
  const int shared_bytes = demand.shared_bytes + barrier_bytes(spec);
  const int registers = demand.registers + demand.cold_registers + kOtherRegisters;
  const int to_copy = plan.through_registers
                          ? round_up(staging_registers(spec, plan) + kOtherStagingRegisters, 8)
                          : kPlainCopyRegisters;
  const auto with_workgroups = [&](int workgroups) {
    const int warpgroups = ceil_div(spec.waves, kWarpgroupWaves) + 1;
    const int at_launch = kRegisterFile / (warpgroups * workgroups) / 8 * 8;
    Occupancy needs{(spec.waves + kWarpgroupWaves) * wave_size(spec.arch), shared_bytes, registers,
                    workgroups, std::min(at_launch, kMostRegisters)};
    needs.copy_shortfall = std::max(to_copy - needs.register_budget, 0);
    // Where an equal share is tight, the copying warpgroup gives the others what it can spare.
    if (spec.waves % kWarpgroupWaves == 0 && at_launch < kMostRegisters && registers + 16 > at_launch) {
      const int all = at_launch * warpgroups;
      needs.register_budget = (all - std::min(to_copy, at_launch)) / (warpgroups - 1) / 8 * 8;
      if (needs.register_budget >= registers + 32) needs.register_budget -= 8;  // The copiers need it more.
      if (needs.register_budget > at_launch)
        needs.copy_registers = all - needs.register_budget * (warpgroups - 1);
    }
    return needs;
  };
  const int most_workgroups = std::max(kUnitBytes / (shared_bytes + kReservedBytes), 1);
  if (spec.workgroups_per_unit > 0)
    return with_workgroups(std::min(spec.workgroups_per_unit, most_workgroups));
  const Occupancy pair = with_workgroups(2);
  // ptxas fits each wgmma's registers within those at launch, which are only 128 with two workgroups.
  const bool two_fit =
      !demand.wide_sums && spec.waves <= kWarpgroupWaves && pair.shortfall() == 0 && most_workgroups >= 2;
  return two_fit ? pair : with_workgroups(1);
}

}  // namespace attune::inline kernel_parts
