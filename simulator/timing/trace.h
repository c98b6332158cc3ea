#pragma once

#include <cstdint>
#include <vector>

#include "simulator/machine/workgroup.h"
#include "simulator/timing/slice.h"

namespace attune::sim {

// The blocks that each wave of one workgroup runs, in order.
struct Trace {
  std::vector<std::vector<uint32_t>> waves;

  // How often each block is run, over all waves.
  std::vector<uint32_t> block_counts(const Blocks& blocks) const;
  uint64_t instructions(const Blocks& blocks) const;

  // The trace with whole iterations taken from the middle of its long loops, so that about `instructions` are
  // left. Every wave loses the same barriers.
  Trace shortened(const Blocks& blocks, uint64_t instructions) const;
};

class Tracer {
 public:
  Tracer(const Launch& launch, const Blocks& blocks);

  Trace trace(uint64_t workgroup);

  // What all traces so far have cost.
  uint64_t steps() const { return steps_; }

 private:
  const Launch& launch_;
  const Blocks& blocks_;
  Slice slice_;
  SliceObserver observer_;
  Workgroup workgroup_;
  uint64_t steps_ = 0;
};

}  // namespace attune::sim
