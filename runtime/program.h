// A call is a Program of launches. The runtime, the tuner, replay and the tests all run one by `enqueue`.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/work_list.h"
#include "runtime/call.h"
#include "runtime/loaded_kernel.h"

namespace attune {

// The sizes of a call that the host knows. The sequences' lengths are on the device.
struct CallSize {
  uint32_t batch = 0;
  int64_t tokens = 0;  // All the queries or new keys, or the rows to merge.
};

// Throws InputError if the grid would be too large.
using GridRule = std::function<Grid(CallSize)>;

struct Launch {
  Role role;
  const Function* function;
  GridRule grid;
};

// The parts of the caller's workspace, in order.
struct WorkspaceLayout {
  uint64_t check_bytes = 0;    // The index check's findings and safe lengths.
  uint64_t list_bytes = 0;     // The work list, unless the call brings one.
  uint64_t partial_bytes = 0;  // The splits' partial results.

  uint64_t bytes() const { return check_bytes + list_bytes + partial_bytes; }
};

// It does not change once it is made. Its LoadedKernel must outlive it.
struct Program {
  Description plan;
  std::vector<Launch> launches;
  WorkspaceLayout workspace;
  // Attention's arguments that are the same in every call. Their addresses are offsets in the workspace.
  KernelArgs constants;
  std::optional<ListGeometry> list;
  bool takes_slots = false;  // Of an append.
};

// The work list if `splits` is listed, attention, and combine if anything can be split. This and append begin
// with the index check if the plan asks for it. Throws InputError if the bounds or the splits are out of
// range.
Program attention_program(const LoadedKernel& kernel, const Description& plan, int splits);
Program append_program(const LoadedKernel& kernel, const Description& plan);
Program merge_program(const LoadedKernel& kernel, const Description& plan);

// Each takes a Program of its own kind, validates the call, and enqueues the launches on the call's stream.
// It does not allocate, lock, load or wait. Throws InputError at a bad field, before it enqueues anything.
void enqueue(const Program& program, const Call& call);
// Only the list of an attention Program that has one.
void enqueue(const Program& program, const attune_work_list_args& call);
void enqueue(const Program& program, const attune_append_args& call);
void enqueue(const Program& program, const attune_merge_args& call);

}  // namespace attune
