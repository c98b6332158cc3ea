// The process that holds one GPU for the tuner.
#pragma once

#include <string>

#include "tuner/measure/crew.h"
#include "tuner/search/order.h"

namespace attune {

// The text of an Order. The rows that answer it, and the suspects, are the texts of Measurements.
inline constexpr char kOrderMessage = 'o';

// The news that a Job's kernel has been compiled.
std::string kernel_news(int index, const Kernel& kernel);
std::pair<int, Kernel> parse_kernel_news(const std::string& text);

// Describes a device as a new Run on it would. It opens the device in a child process.
Run probe_device(const std::string& name);

// Serves the supervisor until it goes away.
void run_measurer(Job job, const std::string& device, Channel& supervisor);

}  // namespace attune
