#pragma once

#include <array>
#include <cstdint>

#include "simulator/checks/findings.h"
#include "simulator/machine/wave.h"

namespace attune::sim {

// Follows one wave's loads and stores from issue to the s_waitcnt that guarantees them, and reports a
// register that is used in between.
class WaitCounts {
 public:
  // Memory and LDS operations each complete in the order of their issue. Scalar loads complete in any order.
  enum Queue : uint8_t { memory, lds, scalar, kQueues };

  // An operation's place in its queue, counted from 1.
  struct Ticket {
    Queue queue = memory;
    uint32_t number = 0;
  };

  // Call it for each instruction, before the instruction executes.
  void observe(const Wave& wave, Findings& findings);

  Ticket last_issued() const { return last_issued_; }
  bool is_complete(Ticket ticket) const { return ticket.number <= completed_[ticket.queue]; }

 private:
  struct Load {
    Ticket ticket;
    const Instruction* instruction = nullptr;
  };

  void check(const Wave& wave, const RegisterUse& use, bool is_write, Findings& findings) const;
  void wait(const Instruction& instruction);

  std::array<uint32_t, kQueues> issued_{};
  std::array<uint32_t, kQueues> completed_{};
  Ticket last_issued_;
  std::array<Load, kRegisterCount> last_loads_{};
};

}  // namespace attune::sim
