// The tuner has only a Problem and a Shape, so it makes up the functions' captures and the block map.
#pragma once

#include <span>

#include "tuner/verify/dice.h"
#include "tuner/verify/function_values.h"

namespace attune {

// For checks. Tensors may be too small for their indices, integers may be negative, and the block map owes
// nothing to the mask. Floats are such that scores stay finite, and that many keys keep some weight.
FunctionValues hostile_values(const Problem& problem, const Shape& shape, Dice& dice);

// For timing. Tensors fit their indices, integers along the tokens are the ids of a few documents, and
// scalars are positive. The first leaves every block partial. In the second the map follows mask_mod, or
// without one keeps kTimedBlockShare.
FunctionValues plausible_captures(const Problem& problem, const Shape& shape);
FunctionValues plausible_values(const Problem& problem, const Shape& shape);

inline constexpr double kTimedBlockShare = 0.25;

// Hides the blocks in which mask_mod keeps nothing, and calls those full in which it keeps everything. It
// asks at so many places along each side of a block, which makes it exact by default.
HostArray block_map_of_mask(const Problem& problem, const Shape& shape, const FunctionValues& values,
                            int places_per_side = kMaxBlock);

// `share` of the blocks are full, the nearest whole number in all, and the others hidden. The rows of blocks
// get as many each as can be, and their first is the one on the diagonal. Sequences and heads share the map.
HostArray block_map_keeping(const Problem& problem, const Shape& shape, double share);

// Seeded pairs of the Shape, the corners of its longest sequence among them. None if it has no pairs.
std::vector<Pair> sample_pairs(const Shape& shape, int count);

}  // namespace attune
