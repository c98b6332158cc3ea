#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "simulator/code/kernel.h"

namespace attune::sim {

// Instructions that always run together. A barrier ends a block.
struct Block {
  uint32_t first;
  uint32_t end;
  std::vector<uint32_t> successors;
  bool ends_with_barrier = false;

  uint32_t size() const { return end - first; }
};

// A kernel's control-flow graph.
struct Blocks {
  explicit Blocks(const Kernel& kernel);

  const Kernel& kernel;
  std::vector<Block> list;
  std::vector<uint32_t> of_instruction;
};

}  // namespace attune::sim
