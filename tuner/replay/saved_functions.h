// What a SavedBatch gives to its score and mask functions: captured tensors and scalars, and a block map.
#pragma once

#include "tuner/replay/saved_batch.h"
#include "tuner/replay/tensor_reader.h"

namespace attune {

// The batch has its lengths, and its Problem has its flags.
void read_functions(SavedBatch& batch, TensorReader& reader);

// The same values, as the reference takes them.
FunctionValues function_values(const SavedBatch& batch);

// A tensor of up to four axes, for the C API and for the reference. Throws InputError if it is empty.
attune_array array_of(const std::string& name, const Tensor& tensor, expr::Element element);
HostArray host_array(const Tensor& tensor, expr::Element element);

// Throws InputError unless each of the first axes has one element, which all share, or at least `least`.
void require_covers(const std::string& name, const Tensor& tensor, const std::vector<int64_t>& least,
                    std::string_view axes);

}  // namespace attune
