// The heads, head sizes, masks and score changes that a config gives one layer.
#pragma once

#include "tuner/workload/config_layers.h"
#include "tuner/workload/model.h"

namespace attune::inline model_config {

// One Layer, or for latent attention one for prefill and one for decode. The heads are the whole model's.
std::vector<Layer> decoder_geometry(const ConfigLayer& layer);

Layer vision_geometry(const Section& config);

}  // namespace attune::inline model_config
