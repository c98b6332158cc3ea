#include "simulator/timing/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace attune::sim {
namespace {

// About 20 ms of tracing.
constexpr uint64_t kStepBudget = 800'000;
constexpr uint64_t kMostSamples = 256;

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

  // Two samples tell how many more are affordable, and whether workgroups differ.
  const uint64_t workgroups = volume(geometry_.grid);
  for (uint64_t index = 0; index < std::min<uint64_t>(workgroups, 2); ++index)
    add(workgroups <= 2 ? index : lattice_point(geometry_, index, 2));
  const auto [less, more] = std::minmax(samples_.front().instructions, samples_.back().instructions);
  const uint64_t fewest = more - less > more / 8 ? 16 : 2;
  const uint64_t affordable = std::bit_floor(samples_.size() * kStepBudget / tracer.steps());
  const uint64_t count = std::clamp(affordable, fewest, kMostSamples);
  if (count > 2 && workgroups > 2) {
    samples_.clear();
    for (uint64_t index = 0; index < std::min(count, workgroups); ++index) {
      add(workgroups <= count ? index : lattice_point(geometry_, index, count));
    }
  }

  const double roughness[] = {sort_along(0), sort_along(1), sort_along(2)};
  axis_ = std::ranges::min_element(roughness) - roughness;
  sort_along(axis_);
}

const Samples::Sample& Samples::longest() const {
  return *std::ranges::max_element(samples_, {}, &Sample::instructions);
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
