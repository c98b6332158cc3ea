// The layers of sparse models, whose queries see only the keys that an indexer has chosen.
#pragma once

#include "tuner/workload/config_layers.h"
#include "tuner/workload/model.h"

namespace attune::inline model_config {

// Each layer's kind, as layer_types would give it, from the keys of a family's first configs. Empty if there
// are none.
std::vector<std::string> sparse_labels(const Section& config);

// Turns `dense`, the layer as it would decode from all keys, into one that reads lists of tokens or pages.
// Nothing if attune does not know the config's kind of sparse attention.
std::optional<Layer> listed_layer(const ConfigLayer& source, const Layer& dense);

}  // namespace attune::inline model_config
