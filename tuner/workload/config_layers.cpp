#include "tuner/workload/config_layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>

#include "core/fields.h"
#include "tuner/workload/config_sparse.h"
#include "tuner/workload/notes.h"

namespace attune::inline model_config {
namespace {

using enum LayerKind;
using Notes = std::vector<std::string>;

constexpr Keys kPatternKeys = {"sliding_window_pattern", "_sliding_window_pattern",
                               "global_attn_every_n_layers", "global_attention_every_n_layers"};
constexpr Keys kKindListKeys = {"layer_types", "layers_block_type", "hybrid_layer_pattern",
                                "attention_layers"};

bool has_window(const Section& config) {
  // Qwen's and SmolLM3's configs may carry a window that they do not use.
  const bool is_off = config.has({"use_sliding_window"}) ? config.equals("use_sliding_window", false)
                                                         : config.is_family({"qwen2* qwen3* smollm3"});
  return config.has(kWindowKeys) && !is_off && config.repeating_integer(kWindowKeys, -1).value_or(0) > 0;
}

// The kind of a layer that is not global.
LayerKind local_kind(const Section& config) {
  return has_window(config) ? kSliding : config.has({"attention_chunk_size"}) ? kChunked : kFull;
}

std::optional<LayerKind> kind_named(std::string_view label) {
  static const std::map<LayerKind, std::vector<std::string_view>> kLabels = {
      // A hybrid layer has a recurrent state beside its attention.
      {kFull, {"full_attention", "attention", "global", "hybrid", "*", "0"}},
      {kSliding, {"sliding_attention", "local", "hybrid_sliding", "1"}},
      {kChunked, {"chunked_attention"}},
      {kSparse,
       {"indexed_attention", "deepseek_sparse_attention", "compressed_sparse_attention",
        "minimax_m3_sparse"}},
      {kHeavilyCompressed, {"heavily_compressed_attention"}},
      {kNoAttention, {"linear_attention", "mamba", "recurrent", "conv", "moe", "mlp", "M", "E", "-"}}};
  for (const auto& [kind, labels] : kLabels) {
    if (std::ranges::count(labels, label) > 0) return kind;
  }
  return std::nullopt;
}

// From a key that gives each layer's kind. Empty if there is none.
std::vector<std::string> listed_labels(const Section& config) {
  std::vector<std::string> labels;
  if (const Json* list = config.list(kKindListKeys)) {
    for (const Json& label : *list)
      labels.push_back(label.is_string() ? label.get_ref<const std::string&>().substr(0, 60)
                                         : excerpt(label));
    return labels;
  }
  const std::string_view pattern = config.text({"hybrid_override_pattern"});
  if (pattern.size() > kMaxLayers)
    throw InputError(fmt::format("hybrid_override_pattern is over the limit of {} layers", kMaxLayers));
  for (char label : pattern) labels.push_back({label});
  return labels.empty() ? sparse_labels(config) : labels;
}

std::vector<LayerKind> kinds_named(const std::vector<std::string>& labels, Notes& notes) {
  std::vector<LayerKind> kinds;
  std::map<std::string_view, int> unknown;
  for (const std::string& label : labels) {
    const auto kind = kind_named(label);
    kinds.push_back(kind.value_or(kNoAttention));
    if (!kind) ++unknown[label];
  }
  NoteList named("further kinds of layer are unknown");
  for (const auto& [label, count] : unknown)
    named.add(fmt::format("{} layers are of the unknown kind '{}', and are left out", count, label));
  notes.insert(notes.end(), named.all().begin(), named.all().end());
  return kinds;
}

// Whether something holds for the layer of that number. Empty if the config has no such rule.
using Rule = std::function<bool(int layer)>;

Rule last_of_each(int period) {
  return [=](int layer) { return (layer + 1) % period == 0; };
}

Rule listed_in(const Json& list, int counted_from = 0) {
  std::set<double> numbers;
  for (const Json& number : list) {
    if (!number.is_number()) throw InputError(fmt::format("{:.40} is no layer's number", excerpt(number)));
    numbers.insert(number.get<double>());
  }
  return [=](int layer) { return numbers.contains(layer + counted_from); };
}

// A list that is shorter than the model repeats.
Rule marked(const Json& marks, const Json& mark) {
  return [=, &marks](int layer) { return marks[layer % marks.size()] == mark; };
}

const Json* filled_list(const Section& config, Keys keys) {
  const Json* list = config.list(keys);
  return list != nullptr && !list->empty() ? list : nullptr;
}

// Which of a hybrid model's layers attend.
Rule attending_rule(const Section& config) {
  if (const auto period = config.integer({"full_attention_interval", "layer_group_size"}))
    return last_of_each(*period);
  if (const Json* layers = config.list({"attn_layer_indices", "full_attn_idxs"})) return listed_in(*layers);
  if (const Json* cycle = filled_list(config, {"block_types"})) return marked(*cycle, "attention");
  if (const Json* types = filled_list(config, {"attn_type_list"})) return marked(*types, 1);
  if (const auto linear = config.section({"linear_attn_config"})) {
    if (const Json* layers = linear->list({"full_attn_layers"})) return listed_in(*layers, 1);
  }
  const auto period = config.integer({"attn_layer_period"}),
             offset = config.integer({"attn_layer_offset"}, 0);
  // Zamba always attends in its third layer, and counts its period from the fourth.
  if (period && offset && config.is_family({"zamba"}))
    return [=](int layer) { return layer < 3 ? layer == 2 : (layer - 3) % *period == *offset; };
  if (period && offset) return [=](int layer) { return layer % *period == *offset; };
  // Without attn_layer_indices, Bamba is all Mamba.
  if (config.is_family({"bamba"})) return [](int) { return false; };
  return {};
}

// Which layers are global, in a model whose others are local.
Rule global_rule(const Section& config, LayerKind local) {
  if (const Json* pattern = config.value(kPatternKeys); pattern != nullptr && pattern->is_string()) {
    const std::string_view cycle = config.text(kPatternKeys);  // "LLLG"
    if (!cycle.empty() && cycle.find_first_not_of("LG") == std::string_view::npos)
      return [=](int layer) { return cycle[layer % cycle.size()] == 'G'; };
  }
  if (const auto period = config.integer(kPatternKeys)) return last_of_each(*period);
  if (const Json* layers = config.list({"local_layer_ids"})) return std::not_fn(listed_in(*layers));
  if (const auto bound = config.integer({"max_window_layers"}, 0)) {
    // Qwen's three kinds of model read it in three ways.
    if (config.is_family({"qwen3_moe*"})) return [](int) { return false; };
    if (config.is_family({"qwen2_moe"})) return [=](int layer) { return layer % 2 == 1 || layer >= *bound; };
    return [=](int layer) { return layer < *bound; };
  }
  // Llama 4's layers without rotary embeddings, which are marked 0, are its global ones.
  if (const Json* rope = filled_list(config, {"no_rope_layers"}); rope != nullptr && local == kChunked)
    return marked(*rope, 0);
  return {};
}

// The keys of each layer: the model's, under those of its entries in block_configs and per_layer_config.
std::vector<Section> layer_configs(const Section& config, int depth) {
  std::vector<Section> layers;
  layers.reserve(depth);
  for (int layer = 0; layer < depth; ++layer) layers.push_back(config.of_layer(layer));
  if (const Json* blocks = filled_list(config, {"block_configs"})) {
    const std::string name = config.name_of({"block_configs"});
    if (std::ssize(*blocks) < depth)
      throw InputError(fmt::format("{} has {} entries, for {} layers", name, blocks->size(), depth));
    for (int layer = 0; layer < depth; ++layer) {
      if (!blocks->at(layer).is_object())
        throw InputError(fmt::format("{}[{}] must be an object", name, layer));
      const Section block(blocks->at(layer), fmt::format("{}[{}].", name, layer), config.trail());
      layers[layer] = layers[layer].changed_by(block);
      if (const auto attention = block.section({"attention"}))
        layers[layer] = layers[layer].changed_by(*attention);
    }
  }
  if (const auto changes = config.section({"per_layer_config"})) {
    for (const auto& [key, value] : changes->json().items()) {
      const auto layer = parse_value<size_t>(key.substr(0, 60), "a key of per_layer_config");
      if (layer >= layers.size() || !value.is_object())
        throw InputError(
            fmt::format("per_layer_config.{:.60} must be an object, for one of the layers", key));
      layers[layer] = layers[layer].changed_by(*changes->section({key.c_str()}));
    }
  }
  return layers;
}

// Architecture search, as in Nemotron, drops a layer's attention or puts something else in its place.
bool is_replaced(const Section& layer) {
  if (!layer.has({"block_configs"})) return false;
  layer.pass_over({"n_heads_in_group", "num_key_value_heads"});
  return layer.equals("no_op", true) || layer.equals("replace_with_linear", true) || layer.has({"mamba"}) ||
         kind_named(layer.text({"block_type"})) == kNoAttention;
}

// Empty if the config does not say which layers are of which kind.
std::vector<LayerKind> kinds_by_rule(const Section& config, const std::vector<Section>& layers,
                                     Notes& notes) {
  std::vector<LayerKind> kinds(layers.size());
  std::ranges::transform(layers, kinds.begin(), local_kind);
  const LayerKind local = kinds.front();
  if (const Rule attends = attending_rule(config)) {
    // RecurrentGemma's window is for all that attend.
    const bool are_local = config.has({"attention_window_size"});
    if (local == kSliding && !are_local)
      notes.emplace_back("the config does not say which layers its window is for");
    for (int layer = 0; layer < std::ssize(kinds); ++layer)
      kinds[layer] = !attends(layer) ? kNoAttention : are_local ? kSliding : kFull;
    return kinds;
  }
  const Json* window = config.value(kWindowKeys);
  if (config.has({"block_configs"}) || (window != nullptr && window->is_array())) return kinds;
  if (const Rule is_global = local != kFull ? global_rule(config, local) : Rule()) {
    for (int layer = 0; layer < std::ssize(kinds); ++layer) kinds[layer] = is_global(layer) ? kFull : local;
    return kinds;
  }
  config.trail().fallbacks.insert(Fallback::kLayersAlike);
  const bool is_hybrid = config.has({"attn_layer_period", "linear_attn_config"});
  return (local == kFull ? is_hybrid : config.is_family(kLocalFamilies)) ? std::vector<LayerKind>() : kinds;
}

std::vector<ConfigLayer> uncounted_layers(const Section& config, Notes& notes) {
  if (const auto changes = config.section({"per_layer_config"}); changes && !changes->json().empty())
    throw InputError("per_layer_config needs layer_types");
  const LayerKind local = local_kind(config);
  if (local == kFull || !(config.is_family(kLocalFamilies) || global_rule(config, local)))
    return {{local, config}};
  notes.emplace_back(
      "the config does not say which layers are local and which global, so both kinds are listed");
  return {{kFull, config}, {local, config}};
}

std::vector<ConfigLayer> layers_of(const Section& config, Notes& notes) {
  std::vector<std::string> labels = listed_labels(config);
  std::optional<int> depth = depth_of(config);
  if (!labels.empty()) {
    // The list may go on to the layers that predict further tokens.
    const int listed = labels.size(), extra = config.integer({"num_nextn_predict_layers"}, 0).value_or(0);
    if (depth && listed == *depth + extra) labels.resize(*depth);
    if (depth && std::ssize(labels) != depth) {
      notes.push_back(fmt::format(
          "the config has {} layers, but gives the kinds of {}, which are those listed", *depth, listed));
    }
    depth = labels.size();
  } else if (const Json* blocks = filled_list(config, {"block_configs"}); blocks != nullptr && !depth) {
    depth = blocks->size();
  }
  if (!depth) return uncounted_layers(config, notes);

  const std::vector<Section> configs = layer_configs(config, *depth);
  const std::vector<LayerKind> kinds =
      labels.empty() ? kinds_by_rule(config, configs, notes) : kinds_named(labels, notes);
  if (kinds.empty()) return uncounted_layers(config, notes);
  // Each of LongCat's num_layers attends twice.
  const int count = config.is_family({"longcat_flash*"}) && !config.has({"num_hidden_layers"}) ? 2 : 1;
  std::vector<ConfigLayer> layers;
  for (int layer = 0; layer < *depth; ++layer) {
    if (kinds[layer] != kNoAttention && !is_replaced(configs[layer]))
      layers.push_back({kinds[layer], configs[layer], count});
  }
  return layers;
}

}  // namespace

std::vector<ConfigLayer> attention_layers(const Section& config, Notes& notes) {
  config.pass_over(kWindowKeys);
  config.pass_over(kPatternKeys);
  config.pass_over({"use_sliding_window", "max_window_layers"});
  // MPT and DBRX keep their attention's keys apart.
  const auto apart = config.section({"attn_config"});
  std::vector<ConfigLayer> layers = layers_of(apart ? config.changed_by(*apart) : config, notes);
  // Step gives its sliding layers' sizes in an object of their own.
  const auto of_sliding = config.section({"attention_other_setting"});
  // Unless the kinds say which layers are sparse, any may be. DeepSeek V4 reads even its windows as lists.
  const bool all_sparse =
      config.is_family({"deepseek_v4"}) ||
      (config.has({"index_topk", "compress_ratios", "blocksparse_block_size"}) &&
       !config.equals("use_dsa", false) && std::ranges::count(layers, kSparse, &ConfigLayer::kind) == 0);
  for (ConfigLayer& layer : layers) {
    if (of_sliding && layer.kind == kSliding) layer.config = layer.config.changed_by(*of_sliding);
    layer.is_sparse = all_sparse || layer.kind == kSparse || layer.kind == kHeavilyCompressed;
  }
  return layers;
}

std::optional<int> depth_of(const Section& config) {
  return config.integer(
      {"num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_transformer_layers", "depth"}, 1,
      kMaxLayers);
}

int required_window(const Section& config) {
  const auto window = config.repeating_integer(kWindowKeys);
  return window ? *window : config.required(kWindowKeys);
}

}  // namespace attune::inline model_config
