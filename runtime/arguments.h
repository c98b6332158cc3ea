// The C API's structs, validated and turned into the kernels' own. The table in call.cpp checks each field by
// itself, and the rules here relate one to another. Each throws InputError at a field that a kernel would
// misread or would not read.
#pragma once

#include "core/backward_args.h"
#include "runtime/call.h"

namespace attune {

// `args` holds the fields that LaunchGeometry or ListGeometry binds.
KernelArgs attention_args(const Description& plan, const Call& call, KernelArgs args);
KernelArgs list_args(const Description& plan, const attune_work_list_args& call, KernelArgs args);
// All but the addresses in the workspace, and what BackwardGeometry binds.
BackwardArgs backward_args(const Description& plan, const Call& call, const attune_gradients& gradients);
AppendArgs append_args(const Description& plan, const attune_append_args& call);
MergeArgs merge_args(const Description& plan, const attune_merge_args& call);

// The fields that an append shares with attention. Its new tokens take the queries' place.
Call as_call(const attune_append_args& append);

void require_batch(const Description& plan, int32_t batch);
uint64_t workspace_arg(const void* workspace, uint64_t bytes, uint64_t needed_bytes);

}  // namespace attune
