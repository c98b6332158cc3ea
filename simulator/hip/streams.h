#pragma once

#include <functional>

#include "simulator/hip/state.h"

// Work runs inside the call that enqueues it, so every stream is always idle. What is left of streams is
// capture.

namespace attune::sim {

// The device of a stream. The default streams belong to the current device.
Device& device_of_stream(void* stream);

// Runs `work` now, or adds it to the graph that `stream` is capturing.
void enqueue(void* stream, const std::function<void()>& work);

// For a call that HIP forbids while a stream captures. It fails, and invalidates the captures that forbid it.
void refuse_during_capture(const char* call);

}  // namespace attune::sim
