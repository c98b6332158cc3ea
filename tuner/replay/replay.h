// Runs a SavedBatch through the C API, as a user's program would.
#pragma once

#include <filesystem>
#include <string>

#include "tuner/replay/saved_batch.h"
#include "tuner/verify/reference.h"

namespace attune {

struct Replay {
  // o, lse and any largest_scores. After a backward pass also dq, dk, dv, and any dsinks and dbias.
  Tensors outputs;
  std::string kernel;  // Which one ran, and why.
  std::string backward_kernel;
  Tensor dbias_by_row;  // Before it was summed.
};

// With an empty `pack`, the default variant is generated. `splits` may be 0, for the plan's choice. Each
// pass takes it in its own sense.
Replay replay(const SavedBatch& batch, const std::string& device, const std::filesystem::path& pack,
              int splits);

// With the float64 references.
Accuracy compare_outputs(const SavedBatch& batch, const Replay& replay);
Accuracy compare_gradients(const SavedBatch& batch, const Replay& replay);

}  // namespace attune
