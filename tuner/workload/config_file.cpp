// Finds the config that --model means. The Hugging Face cache is only read, and nothing is downloaded.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "tuner/workload/model.h"
#include "tuner/workload/text_file.h"

namespace attune {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";

// In huggingface_hub's order.
fs::path hub_cache() {
  constexpr std::pair<const char*, const char*> kPlaces[] = {{"HF_HUB_CACHE", ""},
                                                             {"HUGGINGFACE_HUB_CACHE", ""},
                                                             {"HF_HOME", "/hub"},
                                                             {"XDG_CACHE_HOME", "/huggingface/hub"}};
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  for (const auto& [name, below] : kPlaces) {
    const std::string place = variable(name);
    if (!place.empty()) return (place.starts_with("~/") ? variable("HOME") + place.substr(1) : place) + below;
  }
  return variable("HOME") + "/.cache/huggingface/hub";
}

// "Qwen/Qwen3-8B" or "gpt2", and not "./model" or "config.json".
bool is_hub_name(std::string_view name) {
  const auto is_allowed = [](unsigned char mark) {
    return std::isalnum(mark) != 0 || mark == '-' || mark == '_' || mark == '.' || mark == '/';
  };
  return !name.empty() && std::isalnum(static_cast<unsigned char>(name.front())) != 0 &&
         std::ranges::all_of(name, is_allowed) && std::ranges::count(name, '/') <= 1 &&
         !name.ends_with('/') && !name.ends_with(".json");
}

// The config of the main branch, or else of the only revision that has one.
std::optional<fs::path> cached_config(const fs::path& repository) {
  std::error_code ignored;
  if (fs::exists(repository / "refs/main", ignored)) {
    fs::path main = repository / "snapshots" / folded(read_text_file(repository / "refs/main")) / kConfig;
    if (fs::exists(main, ignored)) return main;
  }
  std::optional<fs::path> only;
  for (const fs::path& snapshot : fs::directory_iterator(repository / "snapshots", ignored)) {
    if (!fs::exists(snapshot / kConfig, ignored)) continue;
    if (only) {
      throw InputError(fmt::format("{} holds several revisions, but not the main one; give the folder of one",
                                   (repository / "snapshots").string()));
    }
    only = snapshot / kConfig;
  }
  return only;
}

}  // namespace

fs::path config_file(const fs::path& model) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored))
    return fs::exists(model / kConfig, ignored) ? model / kConfig
                                                : cached_config(model).value_or(model / kConfig);
  std::string name = model.string();
  if (fs::status(model, ignored).type() != fs::file_type::not_found || !is_hub_name(name)) return model;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  if (const auto config = cached_config(hub_cache() / ("models--" + name))) return *config;
  throw InputError(
      fmt::format("{0} is no file or folder, and no model in the Hugging Face cache {1}; to fetch its "
                  "config, run `hf download {0} config.json`",
                  model.string(), hub_cache().string()));
}

}  // namespace attune
