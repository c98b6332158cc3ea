// Runs a Job on a node's devices, with one measuring process for each. A process that faults or hangs is
// replaced, its kernel is recorded as failed, and its task is searched again without that kernel.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tuner/search/job.h"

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

struct JobSummary {
  int tuned = 0;
  int already_tuned = 0;
  int abandoned = 0;  // Tasks that got no winner. Each is named on standard error.
  int failed_kernels = 0;
};

std::string to_string(const JobSummary& summary);

// `store` gets the rows of each finished check or task together. A kernel that twice runs for
// `timeout_seconds` counts as hung; 0 chooses a limit that suits the device.
JobSummary run_job(const Job& job, const Devices& devices, double timeout_seconds,
                   const std::function<void(std::span<const Measurement>)>& store);

}  // namespace attune
