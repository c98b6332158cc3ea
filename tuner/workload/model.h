// The attention layers of a Hugging Face config.json, and the Shapes at which to tune them.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tuner/workload/workload.h"

namespace attune {

// One distinct attention geometry, on one tensor-parallel rank.
struct Layer {
  std::string name;
  std::optional<int> count;  // Empty if the config does not say which layers are of this kind.
  int heads_q = 0;
  int heads_kv = 0;
  Problem problem;
  bool prefill = true;
  bool decode = true;
  double softcap = 0;
  bool trains_with_dropout = false;
  std::vector<std::string> unsupported;  // Why attune cannot serve it.
};

struct Model {
  std::vector<Layer> layers;
  std::optional<int> max_context;
  std::vector<std::string> notes;
};

// `model` is a config, a folder with one, or else a name in the local Hugging Face cache, such as
// "Qwen/Qwen3-8B". Throws InputError, which says how to fetch it, for a name that is not there.
std::filesystem::path config_file(const std::filesystem::path& model);

// Throws InputError if a size is missing or contradicts another.
Model read_model(const std::filesystem::path& model, const Deployment& deployment);

// Decode, speculative decode, prefill and chunked prefill for the supported layers. The notes name the
// others. `training` adds both passes over whole sequences.
Workload workload_of(const Model& model, bool training = false);

}  // namespace attune
