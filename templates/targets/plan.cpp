#include "templates/targets/plan.h"

#include <numeric>

#include "templates/parts/wave_states.h"

namespace attune {
namespace {

constexpr int kSimdsPerUnit = 4;
// For each lane of a SIMD, on AMD and Hopper alike. They are handed out in eights.
constexpr int kRegisterFile = 512;
constexpr int kHopperMostRegisters = 255;
// A workgroup on Hopper takes this much shared memory on top of its own, from this total.
constexpr int kHopperReservedBytes = 1024, kHopperUnitBytes = 228 * 1024;

int round_down_to_eight(int registers) { return registers / 8 * 8; }

CopyPlan plan_copy(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  CopyPlan copy{.lanes = wave_size(arch),
                .keys = schedule.keys_per_block / (is_amd(arch) ? schedule.waves : kWarpgroupWaves),
                .transposing = arch == Arch::kGfx942};
  // Wide rows leave a lane more neighbouring rows to transpose. Hopper copies a panel's width at a time.
  const int chunks = problem.head_dim_v * element_bytes(problem.dtype) / kChunkBytes;
  copy.lanes_per_row = std::min(chunks, is_amd(arch) ? 16 : 8);
  constexpr int kMostSpan = 32;  // See kMaxKvTokenStrideBytes.
  copy.span = std::gcd(std::gcd(copy.keys, kMostSpan), problem.page_size);
  const int least_span = std::min(copy.rows_at_once() * (copy.transposing ? 2 : 1), copy.keys);
  // Hopper's copying waves have time to spare, so there one way serves every page size.
  copy.gathered =
      !is_amd(arch) || (problem.paged() && (problem.page_size == kAnyPageSize || copy.span < least_span));
  if (copy.gathered) copy.span = copy.keys;
  return copy;
}

// Registers for the tiles that a computing thread holds throughout the sweep.
int tile_registers(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const int queries = is_amd(arch) || queries_in_registers(variant) ? problem.head_dim / 2 : 0;
  const int scores_and_weights = schedule.keys_per_wave() * 3 / 2;
  return schedule.rows_per_wave * (queries + scores_and_weights + problem.head_dim_v) / wave_size(arch);
}

Footprint cdna_footprint(const Variant& variant, const StagePlan& plan, int shared_bytes) {
  // Operands on their way from LDS, addresses, and the softmax's state.
  constexpr int kOtherRegisters = 56;
  const int threads = variant.schedule.waves * wave_size(variant.arch);
  const int in_flight = (plan.keys.bytes() + plan.values.bytes()) / 4 / threads;
  const int addresses = plan.copy.rows_per_lane() * (plan.copy.gathered ? 4 : 2);
  const int registers = tile_registers(variant) + in_flight + addresses + kOtherRegisters;
  const int waves_per_simd = std::clamp(kRegisterFile / registers, 1, 4);
  const int workgroups = std::max(std::min(waves_per_simd * kSimdsPerUnit / variant.schedule.waves,
                                           max_shared_bytes(variant.arch) / shared_bytes),
                                  1);
  const int resident = std::max(workgroups * variant.schedule.waves / kSimdsPerUnit, 1);
  return {threads, shared_bytes, registers, workgroups, round_down_to_eight(kRegisterFile / resident), 0};
}

Footprint hopper_footprint(const Variant& variant, int shared_bytes) {
  constexpr int kOtherRegisters = 28, kLeastCopyRegisters = 32;
  const int waves = variant.schedule.waves;
  const int registers = tile_registers(variant) + kOtherRegisters;
  const auto with_workgroups = [&](int workgroups) {
    const int warpgroups = (waves + 2 * kWarpgroupWaves - 1) / kWarpgroupWaves;
    const int at_launch = round_down_to_eight(kRegisterFile / (warpgroups * workgroups));
    Footprint needs{(waves + kWarpgroupWaves) * wave_size(variant.arch),
                    shared_bytes,
                    registers,
                    workgroups,
                    std::min(at_launch, kHopperMostRegisters),
                    0};
    if (waves % kWarpgroupWaves == 0 && at_launch < kHopperMostRegisters && registers + 16 > at_launch) {
      const int all = at_launch * warpgroups;
      needs.register_budget = round_down_to_eight((all - kLeastCopyRegisters) / (warpgroups - 1));

      if (needs.register_budget >= registers + 32) needs.register_budget -= 8;  // The copiers need it more.
      needs.copy_registers = all - needs.register_budget * (warpgroups - 1);
    }
    return needs;
  };
  const Footprint pair = with_workgroups(2);
  const bool two_fit = waves <= kWarpgroupWaves && registers <= pair.register_budget &&
                       2 * (shared_bytes + kHopperReservedBytes) <= kHopperUnitBytes;
  return two_fit ? pair : with_workgroups(1);
}

}  // namespace

StagePlan plan_stages(const Variant& variant) {
  const auto& [arch, problem, schedule] = variant;
  const int bank_bytes = arch == Arch::kGfx950 ? 256 : 128;
  const int element = element_bytes(problem.dtype);
  const auto tile = [&](int rows, int columns, int piece_bytes = kChunkBytes) {
    return SharedTile{rows, columns * element, std::gcd(columns * element, bank_bytes), piece_bytes,
                      bank_bytes};
  };
  StagePlan plan{.queries = tile(is_amd(arch) ? 0 : schedule.rows_per_workgroup(), problem.head_dim),
                 .keys = tile(schedule.keys_per_block, problem.head_dim),
                 .values = tile(schedule.keys_per_block, problem.head_dim_v),
                 .copy = plan_copy(variant)};
  const int with_two = 2 * plan.queries.bytes() + schedule.stages * (plan.keys.bytes() + plan.values.bytes());
  if (schedule.persistent && !queries_in_registers(variant) &&
      with_two + barrier_bytes(schedule.stages) <= max_shared_bytes(arch)) {
    plan.query_stages = 2;
  }
  if (arch == Arch::kGfx950) {
    // A transposing read takes one MFMA's channels from each of a few rows.
    plan.values = tile(schedule.keys_per_block, problem.head_dim_v, schedule.matrix_rows * element);
  } else if (arch == Arch::kGfx942) {
    // Neighbouring lanes write rows that are one chunk of channels apart.
    plan.values = tile(problem.head_dim_v, schedule.keys_per_block);
    plan.values.also_spread = kChunkBytes / element;
  }
  return plan;
}

bool queries_in_registers(const Variant& variant) {
  return variant.schedule.kind == Template::kDecode ||
         (variant.problem.head_dim <= 128 && variant.schedule.waves <= 8);
}

Footprint footprint(const Variant& variant) {
  const StagePlan plan = plan_stages(variant);
  const int staged = plan.query_stages * plan.queries.bytes() +
                     variant.schedule.stages * (plan.keys.bytes() + plan.values.bytes());
  const int tiles = std::max(staged, WaveStates(variant.problem, variant.schedule).bytes);
  return is_amd(variant.arch) ? cdna_footprint(variant, plan, tiles)
                              : hopper_footprint(variant, tiles + barrier_bytes(variant.schedule.stages));
}

}  // namespace attune
