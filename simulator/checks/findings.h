#pragma once

#include <map>
#include <string>

#include "simulator/machine/wave.h"

namespace attune::sim {

struct CheckOptions {
  unsigned checks = 0;  // A sum of attune_sim_check.
  bool keep_going = false;
  bool reverses_waves = false;

  bool includes(Problem problem) const;
};

// What the checks have found in one launch. An instruction that makes the same mistake again is counted.
class Findings {
 public:
  explicit Findings(CheckOptions options) : options_(options) {}

  const CheckOptions& options() const { return options_; }

  // Throws unless the options say to keep going. Workgroup::run adds the position to what is thrown.
  void add(const Wave& wave, Problem problem, const std::string& message);

  // The same for a finding made after the waves have ended, whose message gives its own position.
  void add_located(const Instruction& instruction, Problem problem, const std::string& message);

  // Counts a repeat of a known finding, or returns false. It saves composing a message that is not needed.
  bool count_if_known(const Instruction& instruction, Problem problem);

  void merge(const Findings& other);

  // One line each, in the order of the code.
  std::string text() const;

 private:
  struct Finding {
    std::string message;
    uint64_t count = 0;
  };

  CheckOptions options_;
  std::map<std::pair<uint64_t, Problem>, Finding> findings_;
};

}  // namespace attune::sim
