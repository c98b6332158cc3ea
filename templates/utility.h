// The small kernels beside attention. core/utility_args.h gives their arguments and their threads' order.
#pragma once

#include "core/problem.h"
#include "core/utility_args.h"
#include "templates/tile/elements.h"

namespace attune {

// They hold few values, and leave the rest of a compute unit's registers to more of their waves.
inline constexpr int kUtilityWorkgroupsPerUnit = 4;

// A chunk of a 16-bit type, as f32 values.
inline ir::Values chunk_to_f32(ir::Value chunk, DataType dtype) {
  return chunk.bits_as(element_type(dtype)[kChunkChannels]).to(ir::kF32[kChunkChannels]).elements();
}

void merge(ir::Builder& b, const Problem& problem);
void append(ir::Builder& b, const Problem& problem);
void check_indices(ir::Builder& b, const Problem& problem);

}  // namespace attune
