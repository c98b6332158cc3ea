// The C API's launch structs, validated and turned into the kernels' own. Each throws InputError at a field
// that a kernel would misread or would not read.
#pragma once

#include "attune/attune.h"
#include "core/utility_args.h"
#include "runtime/description.h"

namespace attune {

// Without the fields that LaunchGeometry binds.
KernelArgs attention_args(const Description& plan, const attune_launch_args& args);

AppendArgs append_args(const Description& plan, const attune_append_args& args);
MergeArgs merge_args(const Description& plan, const attune_merge_args& args);

void require_batch(const Description& plan, int32_t batch);
uint64_t workspace_arg(const void* workspace, uint64_t bytes, uint64_t needed_bytes);

}  // namespace attune
