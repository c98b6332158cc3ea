#include "simulator/timing/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace attune::sim {
namespace {

// About 20 ms of tracing.
constexpr uint64_t kStepBudget = 800'000;
constexpr uint64_t kMostSamples = 256;
constexpr uint64_t kLeastUnevenSamples = 16;
constexpr uint64_t kListedFactor = 32;  // On both limits.

// Whether no two neighbours differ by much more than they would on a straight line.
bool is_even_slope(const std::vector<Samples::Sample>& samples) {
  const auto [least, most] = std::ranges::minmax_element(samples, {}, &Samples::Sample::instructions);
  const uint64_t allowed =
      2 * (most->instructions - least->instructions) / samples.size() + most->instructions / 32;
  const auto jump = std::ranges::adjacent_find(samples, [&](const auto& one, const auto& next) {
    return std::max(one.instructions, next.instructions) - std::min(one.instructions, next.instructions) >
           allowed;
  });
  return jump == samples.end();
}

// Whether some of the workgroup's waves do much less than others, as in a tile that has few rows.
bool is_partly_idle(const Blocks& blocks, const Trace& trace) {
  std::vector<uint64_t> instructions;
  instructions.reserve(trace.waves.size());
  for (const auto& path : trace.waves) instructions.push_back(Trace{{path}}.instructions(blocks));
  return 2 * std::ranges::min(instructions) < std::ranges::max(instructions);
}

// Point `index` of `count`, a power of two. Each axis gets one point in each of `count` equal strips. Along x
// the points also move about inside their strips, because kernels fold several indices into x.
uint64_t lattice_point(const Geometry& geometry, uint64_t index, uint64_t count) {
  const auto shuffled = [&](double ratio) {
    const uint64_t step = static_cast<uint64_t>(count * ratio) | 1;
    return (index * step % count + 0.5) / count;
  };
  const double fractions[] = {(index + shuffled(0.41421)) / count, shuffled(0.61803), shuffled(0.30278)};
  Dim3 id;
  for (int axis = 0; axis < 3; ++axis) id[axis] = fractions[axis] * geometry.grid[axis];
  return geometry.linear_id(id);
}

}  // namespace

Samples::Samples(const Launch& launch, const Blocks& blocks) : geometry_(launch.geometry) {
  Tracer tracer(launch, blocks);
  const auto add = [&](uint64_t workgroup) {
    Trace trace = tracer.trace(workgroup);
    const uint64_t instructions = trace.instructions(blocks);
    samples_.push_back({workgroup, std::move(trace), instructions});
  };

  const uint64_t workgroups = volume(geometry_.grid);
  uint64_t traced = 0;
  const auto take = [&](uint64_t count) {
    if (samples_.size() >= std::min(count, workgroups)) return;
    samples_.clear();
    for (uint64_t index = 0; index < std::min(count, workgroups); ++index, ++traced)
      add(workgroups <= count ? index : lattice_point(geometry_, index, count));
  };

  // A few samples tell how many more are affordable, and whether workgroups differ.
  const bool has_one_axis = workgroups == geometry_.grid[0];
  take(has_one_axis ? kLeastUnevenSamples : 2);
  const auto [less, more] = std::minmax(samples_.front().instructions, samples_.back().instructions);
  const uint64_t factor = has_one_axis && !is_even_slope(samples_) ? kListedFactor : 1;
  take(std::clamp(std::bit_floor(traced * kStepBudget * factor / tracer.steps()),
                  more - less > more / 8 ? kLeastUnevenSamples : 2, kMostSamples * factor));
  // A few samples would miss the workgroups that are partly idle, or let one stand for far too many. Those
  // come first in a grid, or all through it.
  const auto idle =
      std::ranges::count_if(samples_, [&](const Sample& one) { return is_partly_idle(blocks, one.trace); });
  if (idle < std::ssize(samples_) && (idle > 0 || is_partly_idle(blocks, tracer.trace(0))))
    take(kMostSamples);

  const double roughness[] = {sort_along(0), sort_along(1), sort_along(2)};
  axis_ = std::ranges::min_element(roughness) - roughness;
  sort_along(axis_);
}

size_t Samples::index_for(uint64_t workgroup) const { return position(workgroup, axis_) * samples_.size(); }

double Samples::position(uint64_t workgroup, int axis) const {
  const Dim3 id = geometry_.workgroup_id(workgroup);
  double fraction = 0.5;
  for (const int next : {(axis + 1) % 3, (axis + 2) % 3, axis})
    fraction = (id[next] + fraction) / geometry_.grid[next];
  return fraction;
}

// Returns how much the work of neighbouring samples differs in that order.
double Samples::sort_along(int axis) {
  std::ranges::sort(samples_, {}, [&](const Sample& sample) { return position(sample.workgroup, axis); });
  double roughness = 0;
  for (size_t i = 1; i < samples_.size(); ++i) {
    roughness += std::abs(static_cast<double>(samples_[i].instructions) - samples_[i - 1].instructions);
  }
  return roughness;
}

}  // namespace attune::sim
