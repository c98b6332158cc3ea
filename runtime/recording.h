#pragma once

#include "core/problem.h"
#include "core/shape.h"
#include "runtime/description.h"

namespace attune {

// If ATTUNE_RECORD names a file, appends a row of a workload CSV to it. Processes may share the file. A
// failure is reported on standard error, and does not stop the program.
void record_shape(const Problem& problem, const Shape& shape);

// For a process that records its real steps there instead, since a plan knows only their bounds.
void stop_recording_shapes();

// Says on stderr what a plan chose, if ATTUNE_LOG is set.
void log_plan(const Description& plan, const std::string& explanation);

}  // namespace attune
