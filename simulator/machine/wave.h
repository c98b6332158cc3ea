#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "simulator/chip.h"
#include "simulator/isa/instruction.h"

namespace attune::sim {

class Allocation;
class Arrivals;
struct Kernel;
struct Launch;
struct Wave;

using LaneMask = uint64_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class T>
using PerLane = std::array<T, kLanes>;
using Lanes = PerLane<uint32_t>;

template <class Visit>
void for_each_lane(LaneMask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(__builtin_ctzll(lanes));
}

// What one instruction reads or writes in LDS or memory: `bytes` from the address of each of `lanes`.
struct Access {
  PerLane<uint64_t> addresses;
  LaneMask lanes = 0;
  uint32_t bytes = 0;
  bool is_write = false;
  // For a write to LDS, the dwords that it is about to store.
  const Lanes* data = nullptr;
};

enum class Problem {
  outside_allocation,
  missing_wait_count,
  race,
  missing_wait_states,
  disputed,
};

// Sees what a workgroup's waves do. The checks and the timing model's probe are observers.
class Observer {
 public:
  virtual ~Observer() = default;

  // Accesses are announced before they happen.
  virtual void lds_access(const Wave& wave, const Access& access) = 0;
  virtual void memory_access(const Wave& wave, const Access& access) = 0;

  // Throws to stop the launch. If it returns, the wave goes on: bad reads give poison, bad writes are
  // dropped.
  virtual void report(const Wave& wave, Problem problem, const std::string& message) = 0;
};

struct Wave {
  enum class State { running, yielding, at_barrier, ended };

  // Bits of the MODE register.
  static constexpr uint32_t kKeepsInputDenormals = 1 << 4;
  static constexpr uint32_t kKeepsOutputDenormals = 1 << 5;
  static constexpr uint32_t kIeee = 1 << 9;
  static constexpr uint32_t kSaturatesOverflow = 1 << 23;

  Lanes* vector(int reg) { return &vectors[reg - kFirstVgpr]; }
  const Lanes* vector(int reg) const { return &vectors[reg - kFirstVgpr]; }

  uint64_t pair(int reg) const { return scalars[reg] | uint64_t{scalars[reg + 1]} << 32; }
  void set_pair(int reg, uint64_t value) {
    scalars[reg] = value;
    scalars[reg + 1] = value >> 32;
  }
  LaneMask exec() const { return pair(kExec); }

  // The value of a scalar register, a pair of them, or a constant.
  uint64_t scalar(const Operand& operand) const {
    if (operand.kind != Operand::Kind::scalar) return operand.constant;
    return operand.count == 1 ? scalars[operand.first] : pair(operand.first);
  }

  alignas(64) std::array<Lanes, kRegisterCount - kFirstVgpr> vectors;
  std::array<uint32_t, kFirstVgpr> scalars;
  uint32_t mode = 0;
  uint32_t next = 0;  // The index of the next instruction.
  const Instruction* current = nullptr;
  State state = State::ended;
  int index = 0;  // In its workgroup.
  std::array<uint32_t, 3> workgroup_id{};

  const Launch* launch = nullptr;
  Observer* observer = nullptr;
  Arrivals* arrivals = nullptr;  // Without them, direct-to-LDS loads land at once.
  std::span<uint8_t> lds;
  std::vector<uint8_t> scratch;  // Lane after lane.
  // Memory instructions announce their accesses and move nothing. The timing model sets it.
  bool addresses_only = false;
  const Allocation* last_allocation = nullptr;
};

// "`instruction` at address (file:line) in wave 3 of workgroup (1, 0, 0) of kernel"
std::string describe_position(const Kernel& kernel, const Instruction& instruction, int wave,
                              const std::array<uint32_t, 3>& workgroup);
std::string describe_position(const Wave& wave);

}  // namespace attune::sim
