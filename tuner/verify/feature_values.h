// Seeded values for the features that a Problem has: masks, scalars, slopes, sinks, descales, the bias's
// special entries, dropout's seed, captures, block maps and lists.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tuner/verify/inputs.h"

namespace attune {

// The last two also differ from sequence to sequence.
enum class Descales { kAbsent, kPerTensor, kPerKvHead, kPerQueryHead };

constexpr std::array<std::string_view, 4> enum_names(Descales) {
  return {"absent", "per-tensor", "per-kv-head", "per-query-head"};
}

// Key masks take turns from sequence to sequence: holes, left padding, right padding, and all three. The
// sequences share their slopes if they share their bias.
void draw_feature_values(Inputs& inputs, Descales descales, uint64_t seed);

// The most negative finite entry of the Problem's bias, which callers use to hide a key.
float lowest_bias(const Problem& problem);

}  // namespace attune
