// Runs a SavedBatch through the C API, as a user's program would.
#pragma once

#include <filesystem>
#include <string>

#include "tuner/replay/saved_batch.h"
#include "tuner/verify/reference.h"

namespace attune {

struct Replay {
  Tensors outputs;     // o and lse
  std::string kernel;  // Which one ran, and why.
};

// With an empty `pack`, the default variant is generated. `splits` may be 0, for the plan's choice.
Replay replay(const SavedBatch& batch, const std::string& device, const std::filesystem::path& pack,
              int splits);

Accuracy compare(const SavedBatch& batch, const Tensors& outputs);

}  // namespace attune
