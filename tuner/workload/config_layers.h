// Which of a config's layers attend, with what kind of mask, and which keys hold for each.
#pragma once

#include "tuner/workload/config_section.h"

namespace attune::inline model_config {

inline constexpr Keys kWindowKeys = {"sliding_window", "sliding_window_size", "window_size",
                                     "attention_window_size", "window_length"};

// In the order in which layers are listed.
enum class LayerKind { kChunked, kFull, kSliding, kSparse, kHeavilyCompressed, kNoAttention };

struct ConfigLayer {
  LayerKind kind;
  Section config;  // With this layer's own keys on top.
  // How many attention layers it is. Empty if it stands for all of its kind, and their number is not known.
  std::optional<int> count;
  bool is_sparse = false;
};

// The layers of a decoder that have softmax attention.
std::vector<ConfigLayer> attention_layers(const Section& config, std::vector<std::string>& notes);

std::optional<int> depth_of(const Section& config);

// A sliding layer's window in tokens.
int required_window(const Section& config);

}  // namespace attune::inline model_config
