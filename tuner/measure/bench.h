// Times kernels on one Shape.
//
// A real GPU replays a graph of launches, so that the host never holds back a short kernel. Each launch reads
// its own copy of random Q, K and V, and the copies together overflow the last-level cache, as a model's
// layers do. The simulator estimates one launch, and needs no data.
#pragma once

#include <map>

#include "core/measurement.h"
#include "tuner/measure/least_cost.h"
#include "tuner/verify/device_batch.h"
#include "tuner/verify/stream.h"

namespace attune {

inline Source source_of(const DeviceInfo& device) {
  return device.simulated ? Source::kEstimated : Source::kMeasured;
}

class Bench {
 public:
  // `method` is source_of(gpu.info()) except in tests, which take the real GPUs' path through the simulator.
  Bench(const Gpu& gpu, const Problem& problem, const Shape& shape, Source method);

  // One sample of the time for one launch, with its combine.
  double sample_us(const LoadedKernel& kernel, int splits);

  // The same for any other way to compute the Shape. Samples with one `identity` replay the graph that the
  // first recorded.
  using Identity = std::pair<const void*, int>;
  double sample_us(Identity identity, const std::function<void(const Call&)>& launch);

 private:
  Bench(const Gpu& gpu, const Inputs& inputs, const Cost& cost, Source method);

  const Gpu& gpu_;
  Source method_;
  Layout layout_;

  uint64_t copy_bytes_;
  int copies_;
  double least_us_;  // What a launch would take at a fast GPU's limits.
  Buffer inputs_, bias_, o_, workspace_;
  Call call_;
  std::vector<Buffer> small_arrays_;
  Stream stream_;
  std::map<Identity, DriverObject> graphs_;
};

}  // namespace attune
