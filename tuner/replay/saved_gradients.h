// The gradients that a SavedBatch brings, and that of its bias.
#pragma once

#include "tuner/replay/saved_batch.h"
#include "tuner/replay/tensor_reader.h"

namespace attune {

// Reads `do` and `dlse` if the options ask for the backward pass. The batch has its outputs' shapes already.
void read_output_gradients(SavedBatch& batch, TensorReader& reader, const CallOptions& options);

// The kernels give each row of LSE its own row of dBias, with a float for each key of the longest sequence.
attune_tensor dbias_strides(const SavedBatch& batch);

// Adds up the rows of that which share an entry of the file's bias, and rounds once to that tensor's type.
Tensor summed_bias_gradient(const SavedBatch& batch, const Tensor& by_row);

}  // namespace attune
