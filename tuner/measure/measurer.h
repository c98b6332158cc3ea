// The process that holds one GPU, and its messages to and from the supervisor.
#pragma once

#include <string>

#include "core/process/child.h"
#include "tuner/search/history.h"

namespace attune {

// Both ways: a new row.
inline constexpr char kRowMessage = 'r';
// To the measurer. It answers each with its rows, and then kDoneMessage.
inline constexpr char kCheckMessage = 'c';  // "<kernel>"
inline constexpr char kTuneMessage = 't';   // "<task> <seconds>"
// From the measurer: the row to blame if it now dies or falls silent; empty if no kernel would be to blame.
inline constexpr char kSuspectMessage = 's';
inline constexpr char kDoneMessage = 'd';
// From the measurer, as its last message: the device failed, so the suspect kernel is to blame.
inline constexpr char kDeviceErrorMessage = '!';

// Describes a device as a new Run on it would. It opens the device in a child process.
Run probe_device(const std::string& name);

// Serves the supervisor until it goes away.
void run_measurer(const Job& job, History history, const std::string& device, Channel& supervisor);

}  // namespace attune
