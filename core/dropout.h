// Dropout's mask. It is part of the invariant contract, and the same on every chip.
//
// A weight's fate depends only on the call's seed, the sequence's id, the head's number in the whole model,
// and the query's and the key's numbers in their sequence. In unsigned arithmetic that wraps:
//
//   mix64(x):   x ^= x >> 30; x *= kMix64[0]; x ^= x >> 27; x *= kMix64[1]; x ^= x >> 31
//   mix32(x):   x ^= x >> 16; x *= kMix32[0]; x ^= x >> 15; x *= kMix32[1]; x ^= x >> 16
//
//   high:low   = mix64(mix64(mix64(seed[0] + kDropoutIncrement) + seed[1]) + uint32(id))
//   query word = mix32(mix32(low + query) + high + head) | 1
//   key word   = mix32(mix32(high + key) ^ low) | 1
//   dropped    = query word * key word < floor(float(p) * 2^32)
//
// So a weight costs one multiplication, whether a lane holds a row's keys or a key's rows. Keys count from
// the first that the key mask keeps. So do queries, if there is a key mask and the sequence has as many
// queries as keys: the padding is then taken to be theirs too.
#pragma once

#include <array>
#include <cstdint>

namespace attune {

// Those of SplitMix64, and of Chris Wellons's lowbias32.
inline constexpr uint64_t kDropoutIncrement = 0x9E3779B97F4A7C15;
inline constexpr std::array<uint64_t, 2> kMix64 = {0xBF58476D1CE4E5B9, 0x94D049BB133111EB};
inline constexpr std::array<uint32_t, 2> kMix32 = {0x7FEB352D, 0x846CA68B};

}  // namespace attune
