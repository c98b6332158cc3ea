#include "simulator/checks/wait_counts.h"

#include <algorithm>
#include <optional>

#include "simulator/failure.h"
#include "simulator/machine/launch.h"

namespace attune::sim {
namespace {

std::optional<WaitCounts::Queue> queue_of(const Instruction& instruction) {
  switch (instruction.unit()) {
    case Unit::memory: return WaitCounts::memory;
    case Unit::lds: return WaitCounts::lds;
    case Unit::scalar_memory: return WaitCounts::scalar;
    default: return std::nullopt;
  }
}

}  // namespace

void WaitCounts::observe(const Wave& wave, Findings& findings) {
  const Instruction& instruction = *wave.current;
  if (instruction.unit() == Unit::wait) wait(instruction);
  for (const RegisterUse& use : instruction.reads) check(wave, use, false, findings);
  for (const RegisterUse& use : instruction.writes) check(wave, use, true, findings);

  const std::optional<Queue> queue = queue_of(instruction);
  if (!queue) return;
  last_issued_ = {*queue, ++issued_[*queue]};
  for (const RegisterUse& use : instruction.writes) {
    std::fill_n(&last_loads_[use.first], use.count, Load{last_issued_, &instruction});
  }
}

void WaitCounts::check(const Wave& wave, const RegisterUse& use, bool is_write, Findings& findings) const {
  for (int reg = use.first; reg < use.end(); ++reg) {
    const Load& load = last_loads_[reg];
    if (is_complete(load.ticket)) continue;
    const bool lands_in_order =
        is_write && load.ticket.queue != scalar && queue_of(*wave.current) == load.ticket.queue;
    if (lands_in_order) continue;
    if (findings.count_if_known(*wave.current, Problem::missing_wait_count)) return;
    findings.add(wave, Problem::missing_wait_count,
                 fmt::format("{} is {} while {} may be in flight", register_name(reg),
                             is_write ? "written" : "read", wave.launch->kernel.describe(*load.instruction)));
    return;
  }
}

void WaitCounts::wait(const Instruction& instruction) {
  const auto leave_at_most = [&](Queue queue, uint32_t count) {
    completed_[queue] = std::max(completed_[queue], issued_[queue] - std::min(issued_[queue], count));
  };
  leave_at_most(memory, instruction.waits_for_vmcnt());
  leave_at_most(lds, instruction.waits_for_lgkmcnt());
  if (instruction.waits_for_lgkmcnt() == 0) leave_at_most(scalar, 0);
}

}  // namespace attune::sim
