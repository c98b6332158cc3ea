// Lets a process tidy up before Ctrl-C ends it.
#pragma once

#include <vector>

namespace attune {

// While one lives, SIGINT, SIGTERM and SIGHUP only cut short a system call that waits. They end the process
// when the outermost one goes. A signal that the program handles or ignores is left alone.
class DeferredInterruption {
 public:
  DeferredInterruption();
  DeferredInterruption(const DeferredInterruption&) = delete;
  DeferredInterruption& operator=(const DeferredInterruption&) = delete;
  ~DeferredInterruption();

 private:
  std::vector<int> deferred_;
};

// Whether such a signal has come. What waits for long should then give up.
bool is_interrupted();

}  // namespace attune
