#include "tuner/measure/stopwatch.h"

#include <atomic>
#include <csignal>

namespace attune {
namespace {

std::atomic<int> pauses_so_far = 0;

}  // namespace

double Stopwatch::seconds() const {
  const Reading now = read();
  if (now.pauses == last_.pauses) total_ += now.time - last_.time;
  last_ = now;
  return total_.count();
}

Stopwatch::Reading Stopwatch::read() {
  // SIGSTOP cannot be caught, but every pause ends with SIGCONT.
  [[maybe_unused]] static const auto kEarlierHandler = std::signal(SIGCONT, [](int) { ++pauses_so_far; });
  while (true) {
    const int pauses = pauses_so_far;
    const auto time = std::chrono::steady_clock::now();
    if (pauses == pauses_so_far) return {time, pauses};
  }
}

}  // namespace attune
