// A fragment is what a lane brings of an operand to one MFMA: kChunkElements of the depth, for one row of the
// left factor or one column of the right. Both factors must agree on which elements of the depth those are.
#pragma once

#include <functional>

#include "templates/tile/target.h"

namespace attune::inline kernel_parts {

// Reads the fragments that begin at these offsets in a factor's outer dimension and its depth.
using FragmentReader = std::function<Value(int outer, int depth)>;

// Where columns are gathered, one read serves two MFMAs' columns. This is the fragment of the first or
// second.
Value gathered_fragment(Value read, int half);

// For a stream's block at `stage + tile_offset` in LDS. Streams with one layout share their addresses.
// `order` says how the lanes divide the depth: its run is a whole chunk for a matrix from memory, and half of
// one for a sum that became an operand.
FragmentReader fragment_reader(const TargetSpec& spec, const Plan& plan, const Factor& factor,
                               const MatrixLayout& order, Value stage, int tile_offset, Value lane);

}  // namespace attune::inline kernel_parts
