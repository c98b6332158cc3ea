#pragma once

#include <cstdint>

#include "simulator/isa/instruction.h"
#include "simulator/timing/access_costs.h"
#include "simulator/timing/constants.h"

namespace attune::sim {

// Each SIMD has a turn to issue once in this many cycles.
inline constexpr int kTurnCycles = 4;

// An instruction as the pipelines see it. Times are in cycles.
struct Operation {
  Operation(const Instruction& instruction, const AccessCost& cost, const TimingConstants& constants);

  Unit unit;
  bool excludes_matrix = false;
  uint8_t vmcnt = 0;
  uint8_t lgkmcnt = 0;
  uint8_t priority = 0;
  float issue = kTurnCycles;  // Until the wave can go on, and with a vector instruction its SIMD too.
  float latency = 0;
  // How long it holds each pipe.
  float matrix = 0;
  float lds = 0;
  float addresses = 0;
  float misses = 0;
};

}  // namespace attune::sim
