// A SavedBatch's optional tensors: masks, the bias, and values for each head.
#pragma once

#include "tuner/replay/saved_batch.h"
#include "tuner/replay/tensor_reader.h"

namespace attune {

// The batch has its Q, K, V and lengths already. It may gain tensors, where the kernels want another form.
void read_features(SavedBatch& batch, TensorReader& reader);

// The batch's Problem has its flags already. It gains a tensor for the seed.
void read_dropout(SavedBatch& batch, TensorReader& reader, const CallOptions& options);

}  // namespace attune
