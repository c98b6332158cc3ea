#include "simulator/timing/estimate.h"

#include <algorithm>
#include <cmath>

namespace attune::sim {
namespace {

// The most instructions of one workgroup that the cycle model runs when the workgroup is alone. It is some
// tens of iterations of an attention loop, and takes a few milliseconds.
constexpr uint64_t kLongestTrace = 160'000;

int occupancy(const Launch& launch) {
  const int waves_per_simd = std::min(kWavesPerSimd, 512 / launch.kernel.vector_registers());
  const int by_registers = kSimdsPerComputeUnit * waves_per_simd / launch.waves_per_workgroup();
  const uint32_t granule = launch.chip.lds_granule_bytes;
  const uint32_t lds_bytes = std::max(1U, (launch.lds_bytes() + granule - 1) / granule) * granule;
  return std::min<int>(by_registers, launch.chip.lds_bytes / lds_bytes);
}

// The traces that are worth simulating, shortest first. Each is at least twice as long as the one before.
std::vector<Trace> choose_traces(const Blocks& blocks, const Samples& samples, uint64_t limit) {
  const Samples::Sample& longest = samples.longest();
  std::vector<Trace> traces = {longest.trace.shortened(blocks, limit)};
  if (longest.instructions > limit) traces.push_back(longest.trace.shortened(blocks, limit / 3));

  std::vector<const Samples::Sample*> by_length;
  for (const Samples::Sample& sample : samples.all()) by_length.push_back(&sample);
  std::ranges::sort(by_length, std::greater<>(), &Samples::Sample::instructions);
  for (const Samples::Sample* sample : by_length) {
    if (2 * sample->instructions <= traces.back().instructions(blocks)) traces.push_back(sample->trace);
  }
  std::ranges::reverse(traces);
  return traces;
}

// A workgroup's cycles as a function of its instructions: straight lines through the origin and the points.
class Curve {
 public:
  void add(double instructions, double cycles) {
    if (instructions > points_.back().first) points_.emplace_back(instructions, cycles);
  }

  double at(double instructions) const {
    // Beyond the points the last line goes on: it is the steady state of the loops.
    const auto right = std::find_if(points_.begin() + 1, points_.end() - 1,
                                    [&](const auto& point) { return point.first >= instructions; });
    const auto left = right - 1;
    const double cycles =
        std::lerp(left->second, right->second, (instructions - left->first) / (right->first - left->first));
    return std::max(cycles, std::min(points_[1].second, right->second));
  }

 private:
  std::vector<std::pair<double, double>> points_ = {{0, 0}};
};

// The sum of `of(instruction index)` over a trace.
template <class Of>
double total(const Blocks& blocks, const std::vector<uint32_t>& block_counts, Of of) {
  double sum = 0;
  for (size_t id = 0; id < block_counts.size(); ++id) {
    if (block_counts[id] == 0) continue;
    for (uint32_t index = blocks.list[id].first; index < blocks.list[id].end; ++index)
      sum += block_counts[id] * of(index);
  }
  return sum;
}

std::vector<double> count_executions(const Launch& launch, const Blocks& blocks, const Samples& samples,
                                     const std::vector<std::vector<uint32_t>>& block_counts) {
  std::vector<double> weights(samples.all().size());
  for_each_workgroup(launch, samples,
                     [&](uint64_t, size_t sample, double weight) { weights[sample] += weight; });
  std::vector<double> of_block(blocks.list.size());
  for (size_t sample = 0; sample < weights.size(); ++sample) {
    for (size_t id = 0; id < of_block.size(); ++id)
      of_block[id] += weights[sample] * block_counts[sample][id];
  }
  std::vector<double> executions;
  executions.reserve(blocks.of_instruction.size());
  for (const uint32_t block : blocks.of_instruction) executions.push_back(of_block[block]);
  return executions;
}

// A launch that is repeated finds everything in the last-level cache if it fits, and nothing if it is half as
// large again.
void keep_in_last_level_cache(Estimate& estimate) {
  double bytes = 0;
  for (size_t i = 0; i < estimate.executions.size(); ++i) {
    bytes += estimate.executions[i] * estimate.access_costs[i].hbm_lines * kCacheLineBytes;
  }
  const double miss_rate = std::clamp(2 * (bytes / kLastLevelCacheBytes - 1), 0.0, 1.0);
  for (AccessCost& cost : estimate.access_costs) cost.hbm_lines *= miss_rate;
}

}  // namespace

Estimate estimate(const Launch& launch, const TimingConstants& constants, bool is_warm) {
  const Blocks blocks(launch.kernel);
  const Samples samples(launch, blocks);
  Estimate result{.workgroups = volume(launch.geometry.grid),
                  .sampled_workgroups = samples.all().size(),
                  .occupancy = occupancy(launch)};
  const uint64_t units = launch.chip.compute_units;
  const uint64_t layers = (result.workgroups + units - 1) / units;
  const int resident = std::min<uint64_t>(result.occupancy, layers);

  std::vector<std::vector<uint32_t>> block_counts;
  for (const Samples::Sample& sample : samples.all())
    block_counts.push_back(sample.trace.block_counts(blocks));
  result.executions = count_executions(launch, blocks, samples, block_counts);
  result.access_costs =
      measure_access_costs(launch, blocks, samples.longest(), std::min(result.workgroups, resident * units));
  if (is_warm) keep_in_last_level_cache(result);
  std::vector<Operation> operations;
  for (const Instruction& instruction : launch.kernel.instructions) {
    operations.emplace_back(instruction, result.access_costs[operations.size()], constants);
  }

  // Workgroups that start together overlap less than those that replace one another, so those get two rounds.
  const int rounds = resident > 1 && layers > static_cast<uint64_t>(resident) ? 2 : 1;
  Curve alone;
  Curve crowded;
  for (const Trace& trace : choose_traces(blocks, samples, kLongestTrace / std::min(resident * rounds, 6))) {
    ComputeUnitRun run = run_compute_unit(blocks, operations, constants, trace, 1, 1);
    alone.add(trace.instructions(blocks), run.cycles);
    if (resident > 1)
      run = run_compute_unit(blocks, operations, constants, trace, resident, resident * rounds);
    crowded.add(trace.instructions(blocks), run.cycles / rounds);
    result.cycles = std::move(run.instructions);
  }

  std::vector<WorkgroupCost> costs;
  for (const Samples::Sample& sample : samples.all()) {
    const std::vector<uint32_t>& counts = block_counts[costs.size()];
    const auto bytes = [&](double AccessCost::* lines) {
      return kCacheLineBytes *
             total(blocks, counts, [&](uint32_t index) { return result.access_costs[index].*lines; });
    };
    costs.push_back({alone.at(sample.instructions), crowded.at(sample.instructions),
                     total(blocks, counts, [&](uint32_t index) { return double{operations[index].matrix}; }),
                     bytes(&AccessCost::l2_lines), bytes(&AccessCost::last_level_lines),
                     bytes(&AccessCost::hbm_lines)});
  }
  result.time = dispatch(launch, constants, samples, costs, resident);
  return result;
}

}  // namespace attune::sim
