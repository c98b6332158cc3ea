// ATTUNE_OPTION_CHECK_INDICES. Its part of the workspace comes first.
#pragma once

#include <optional>

#include "core/utility_args.h"
#include "runtime/call.h"
#include "runtime/device.h"

namespace attune {

uint64_t check_workspace_bytes(const Description& plan);

// The check's arguments, if the plan has one. Then `args` is changed to take its lengths from the check's
// output, in which a sequence with a bad index is empty.
std::optional<CheckArgs> route_through_check(const Description& plan, const Call& call, bool appending,
                                             KernelArgs& args);

// Waits for the stream. Throws StatusError at the first bad index.
void require_no_finding(const Description& plan, const Device& device, void* stream, const void* workspace,
                        int batch);

}  // namespace attune
