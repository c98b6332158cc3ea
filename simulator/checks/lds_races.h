#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "simulator/checks/findings.h"
#include "simulator/checks/wait_counts.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// Finds uses of an LDS byte whose order is not defined.
//
// One wave's access comes before another wave's only if an s_waitcnt completes it and a barrier follows.
// Until then it is open. Within a wave LDS instructions keep their order, but a direct-to-LDS load needs an
// s_waitcnt. The result does not depend on the order in which the simulator runs the waves.
class LdsRaces {
 public:
  // `counts` has an entry for each wave.
  LdsRaces(size_t lds_bytes, std::span<const WaitCounts> counts, Findings& findings);

  void observe(const Wave& wave, const Access& access);
  void on_wait(const Wave& wave);
  void on_barrier(std::span<const Wave> waves);

 private:
  using WaveMask = uint16_t;

  enum Kind : uint8_t { read, write, atomic, arriving, kKinds };

  struct Open {
    PerLane<uint32_t> addresses;
    LaneMask lanes;
    uint32_t bytes;
    Kind kind;
    int wave;
    WaitCounts::Ticket ticket;
    const Instruction* instruction;
  };

  void mark(const Open& open, Kind kind, bool is_set);
  void report_conflict(const Wave& wave, const Access& access, Kind kind);

  std::span<const WaitCounts> counts_;
  Findings& findings_;
  // For each kind and byte, the waves with such an access open. `arriving` marks the direct-to-LDS loads that
  // their own wave has not yet waited for; they are writes as well.
  std::vector<WaveMask> marks_[kKinds];
  std::vector<uint8_t> values_;  // What the last write to be issued puts in each byte.
  std::vector<Open> open_;
  std::vector<Open> arriving_;
};

}  // namespace attune::sim
