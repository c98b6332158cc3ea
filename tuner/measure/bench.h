// Times kernels on one Shape.
//
// A real GPU replays a graph of launches, so that the host never holds back a short kernel. Each launch reads
// its own copy of random Q, K and V, and the copies together overflow the last-level cache, as a model's
// layers do. The simulator estimates one launch, and needs no data.
//
// A backward call's copies also have O and dO. Its tensors are dense unless the Shape is a mix, since only a
// dense batch can spill dS.
//
// Lists are full. Their slots or pages are distinct, and in a random order.
#pragma once

#include <map>
#include <optional>

#include "core/measurement.h"
#include "tuner/measure/bench_gradients.h"
#include "tuner/measure/least_cost.h"
#include "tuner/verify/device_batch.h"
#include "tuner/verify/stream.h"

namespace attune {

inline Source source_of(const DeviceInfo& device) {
  return device.simulated ? Source::kEstimated : Source::kMeasured;
}

// What a caller may choose in place of the values that a Bench makes up.
struct BenchValues {
  std::optional<FunctionValues> functions;  // By default plausible_values.
  // Of the pool that token lists share. By default it has one for each entry, up to a GiB.
  int64_t pool_slots = 0;
};

class Bench {
 public:
  // `method` is source_of(gpu.info()) except in tests, which take the real GPUs' path through the simulator.
  Bench(const Gpu& gpu, const Problem& problem, const Shape& shape, Source method,
        const BenchValues& values = {});

  // One sample of the time for one call, with all its launches.
  double sample_us(const LoadedKernel& kernel, int splits);

  // The same for any other way to compute the Shape. Samples with one `identity` replay the graph that the
  // first recorded.
  using Identity = std::pair<const void*, int>;
  double sample_us(Identity identity, const std::function<void(const Call&)>& launch);

  // For a backward Problem: what goes with a call that `launch` is given.
  attune_gradients gradients_for(const Call& call) const;

 private:
  Bench(const Gpu& gpu, const Inputs& inputs, const Placement& placement, const Cost& cost, Source method);

  void fill_with_random_values();

  const Gpu& gpu_;
  Source method_;
  Layout layout_;

  // Where a copy's tensors begin. Q is first, a second pool takes V's place, and a forward call's copy ends
  // before O.
  uint64_t k_offset_, v_offset_, o_offset_, d_o_offset_;
  uint64_t copy_bytes_;
  int copies_;
  double least_us_;  // What a launch would take at a fast GPU's limits.
  Buffer inputs_, bias_, o_, largest_scores_, workspace_;
  Call call_;
  std::vector<Buffer> small_arrays_;
  std::optional<BenchGradients> gradients_;
  Stream stream_;
  std::map<Identity, DriverObject> graphs_;
};

}  // namespace attune
