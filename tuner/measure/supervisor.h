// Runs a Job's Campaign on a node: one measuring process for each device, and compilers beside them. A
// process that faults or hangs is replaced, and its kernel is recorded as failed.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/built.h"
#include "tuner/search/campaign.h"

namespace attune {

// Devices of one kind.
struct Devices {
  std::vector<std::string> names;
  Run kind;
};

// "hip:all" and "cuda:all" stand for each of the driver's GPUs. Throws InputError if there is none.
std::vector<std::string> expand_device(const std::string& name);

// A simulated chip is repeated `simulators` times, since each process has its own. Throws InputError if a
// device is missing, or unlike the first.
Devices find_devices(std::span<const std::string> names, int simulators);

// Throws InputError unless the devices run code for `arch`.
void require_arch(const Devices& devices, Arch arch);

// For the Job's kernels that have no code. `build` runs in `count` processes of its own.
struct Compilers {
  int count = 0;
  std::function<Built(const Kernel& described)> build;
};

// Gets rows that belong together, and the Job as it then is, with the code that they name.
using Store = std::function<void(std::span<const Measurement> rows, const Job& job)>;

// A kernel that twice runs for `timeout_seconds` counts as hung; 0 chooses a limit that suits the device.
JobSummary run_job(const Job& job, const Devices& devices, double timeout_seconds, const Store& store,
                   const Compilers& compilers = {});

std::string to_string(const JobSummary& summary);

}  // namespace attune
