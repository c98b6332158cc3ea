// Work in forked processes. Compiling needs them in place of threads: LLD crashes on two threads, LLVM's
// options are process-wide, and an error in a back end aborts.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace attune {

struct ChildResult {
  bool succeeded = false;
  std::string output;  // What the work returned; else one line that says what it threw, or how it died.
};

// Runs work(0) to work(count - 1), up to `jobs` at a time, and hands each result to `done` in this process.
// Once `done` returns false or throws, the children that are still running are killed.
void run_in_children(size_t count, int jobs, const std::function<std::string(size_t index)>& work,
                     const std::function<bool(size_t index, ChildResult)>& done);

}  // namespace attune
