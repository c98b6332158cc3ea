#pragma once

#include "simulator/isa/instruction.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// Which lane each lane of a DPP instruction reads its first source from, and which lanes it writes.
class DppRoute {
 public:
  DppRoute(const Instruction& instruction, LaneMask exec);

  // A lane whose source does not exist or is inactive gets 0.
  Lanes gather(const Lanes& source) const;
  LaneMask written_lanes() const { return written_lanes_; }

 private:
  PerLane<int8_t> from_{};
  LaneMask written_lanes_ = 0;
};

}  // namespace attune::sim
