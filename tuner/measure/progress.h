#pragma once

#include <string>

#include "tuner/measure/stopwatch.h"

namespace attune {

// A progress bar on standard error. In a log it is a line every few seconds.
class Progress {
 public:
  Progress(std::string activity, size_t total) : activity_(std::move(activity)), total_(total) { draw(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void advance() { advance_to(done_ + 1); }
  // It never goes back.
  void advance_to(size_t done);
  // Prints a line above the bar.
  void note(const std::string& line);

 private:
  std::string bar() const;
  void draw();

  std::string activity_;
  size_t total_;
  size_t done_ = 0;
  Stopwatch since_start_, since_line_;
};

}  // namespace attune
