#pragma once

#include <chrono>

namespace attune {

// Counts the time in which the process runs. If it is stopped, as by Ctrl-Z or by a batch system, then all
// the time between the readings before and after that is left out.
class Stopwatch {
 public:
  Stopwatch() = default;

  double seconds() const;

 private:
  struct Reading {
    std::chrono::steady_clock::time_point time;
    int pauses = 0;
  };

  static Reading read();

  mutable Reading last_ = read();
  mutable std::chrono::duration<double> total_{};
};

}  // namespace attune
