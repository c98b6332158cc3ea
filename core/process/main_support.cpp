#include "core/process/main_support.h"

#include <sched.h>

#include <csignal>
#include <cstdio>

#include "core/error.h"
#include "core/text/unicode.h"

namespace attune {

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int exit_status_of(const char* program, const std::function<int()>& body) {
  // A write past the limit on file size then fails like one to a full disk, and is cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int status = body();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw Error("cannot write to standard output");
    return status;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", program, printable(error.what()).c_str());
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace attune
