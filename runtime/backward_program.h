// The backward pass as a program of launches. Unlike a forward Program's, they depend on the call: on its
// size, and on the workspace that it brings.
#pragma once

#include <functional>

#include "core/backward_geometry.h"
#include "runtime/call.h"
#include "runtime/loaded_kernel.h"

namespace attune {

// Its LoadedKernel must outlive it. The workspace has the index check's part, then the rows' stats, then the
// scratch.
struct BackwardProgram {
  uint64_t least_workspace_bytes() const;
  uint64_t workspace_bytes() const;

  const LoadedKernel& kernel;
  Description plan;
  int splits = 1;
  Spilling spilling = Spilling::kIfFaster;
};

// Validates the call, and enqueues its launches on its stream. It does not allocate, lock, load or wait.
// Throws InputError at a bad field.
void enqueue(const BackwardProgram& program, const Call& call, const attune_gradients& gradients);

// The same, where `launch` is given each entry point, its grid and its argument, and must enqueue it.
using BackwardLaunch = std::function<void(Role, Grid, const void* argument)>;
void for_each_launch(const BackwardProgram& program, const Call& call, const attune_gradients& gradients,
                     const BackwardLaunch& launch);

}  // namespace attune
