#include "simulator/checks/findings.h"

#include "simulator/attune_sim.h"
#include "simulator/failure.h"

namespace attune::sim {
namespace {

const char* title(Problem problem) {
  switch (problem) {
    case Problem::outside_allocation: return "access outside an allocation";
    case Problem::missing_wait_count: return "missing s_waitcnt";
    case Problem::race: return "race";
    case Problem::missing_wait_states: return "missing wait states";
    case Problem::disputed: return "disputed behaviour";
  }
  return "";
}

}  // namespace

bool CheckOptions::includes(Problem problem) const {
  switch (problem) {
    case Problem::outside_allocation: return true;
    case Problem::missing_wait_count: return (checks & ATTUNE_SIM_CHECK_WAIT_COUNTS) != 0;
    case Problem::race: return (checks & ATTUNE_SIM_CHECK_RACES) != 0;
    case Problem::missing_wait_states: return (checks & ATTUNE_SIM_CHECK_WAIT_STATES) != 0;
    case Problem::disputed: return (checks & ATTUNE_SIM_CHECK_DISPUTED) != 0;
  }
  return false;
}

void Findings::add(const Wave& wave, Problem problem, const std::string& message) {
  if (!options_.includes(problem) || count_if_known(*wave.current, problem)) return;
  add_located(*wave.current, problem,
              options_.keep_going ? message + ": " + describe_position(wave) : message);
}

void Findings::add_located(const Instruction& instruction, Problem problem, const std::string& message) {
  const std::string line = fmt::format("{}: {}", title(problem), message);
  if (!options_.keep_going) {
    throw Failure(problem == Problem::outside_allocation ? Status::illegal_address : Status::launch_failure,
                  line);
  }
  findings_.try_emplace({instruction.address, problem}, line, 1);
}

bool Findings::count_if_known(const Instruction& instruction, Problem problem) {
  const auto found = findings_.find({instruction.address, problem});
  if (found != findings_.end()) ++found->second.count;
  return found != findings_.end();
}

void Findings::merge(const Findings& other) {
  for (const auto& [key, finding] : other.findings_) {
    findings_.try_emplace(key, finding.message).first->second.count += finding.count;
  }
}

std::string Findings::text() const {
  std::string lines;
  for (const auto& [key, finding] : findings_) {
    lines += finding.count == 1 ? finding.message + "\n"
                                : fmt::format("{} ({} times)\n", finding.message, finding.count);
  }
  return lines;
}

}  // namespace attune::sim
