// The attention layers of a Hugging Face config.json, and the Shapes at which to tune them.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tuner/workload/workload.h"

namespace attune {

// How many keys a query of a sparse layer sees: the most recent tokens, and entries that are chosen.
struct ListLength {
  int recent = 0;
  int chosen = 0;
  int tokens_per_entry = 1;

  int at(int context) const {
    const int64_t keys = int64_t{std::min(recent, context)} + std::min(chosen, context / tokens_per_entry);
    return static_cast<int>(std::min<int64_t>(keys, tokens_per_entry == 1 ? context : kMaxSeqlen));
  }
  auto operator<=>(const ListLength&) const = default;
};

// One distinct attention geometry, on one tensor-parallel rank.
struct Layer {
  std::string name;
  std::optional<int> count;  // Empty if the config does not say which layers are of this kind.
  int heads_q = 0;
  int heads_kv = 0;
  Problem problem;
  ListLength list;  // If the Problem is sparse.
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
// others. In a sparse layer each query is a sequence of its own.
// `training` adds both passes over whole sequences.
Workload workload_of(const Model& model, bool training = false);

}  // namespace attune
