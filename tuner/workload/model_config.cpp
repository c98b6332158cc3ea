#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "tuner/workload/config_section.h"
#include "tuner/workload/model.h"
#include "tuner/workload/text_file.h"

namespace attune {
namespace {

constexpr const char* kFull = "full attention";
constexpr const char* kSliding = "sliding window";
constexpr const char* kChunked = "chunked attention";
constexpr Keys kWindowKeys = {"sliding_window", "sliding_window_size", "window_size",
                              "attention_window_size"};

bool is_family(const Section& config, Keys families) {
  const std::string type = config.text({"model_type"});
  return std::ranges::any_of(families, [&](const char* family) { return type.starts_with(family); });
}

int heads_of(const Section& config) {
  return config.required({"num_attention_heads", "n_head", "n_heads", "num_heads"});
}

int kv_heads_of(const Section& config) {
  if (config.equals("multi_query", true) && !config.equals("new_decoder_architecture", true)) return 1;
  if (const auto attention = config.section({"attn_config"})) {
    if (const auto heads = attention->integer({"kv_n_heads"})) return *heads;
  }
  return config.integer({"num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num"})
      .value_or(heads_of(config));
}

int head_dim_of(const Section& config) {
  if (const auto size = config.integer({"head_dim", "kv_channels", "attention_head_dim"})) return *size;
  // Where a vision tower has embed_dim, its hidden_size is that of the language model.
  const int hidden = config.has({"embed_dim"}) ? config.required({"embed_dim"})
                                               : config.required({"hidden_size", "n_embd", "d_model"});
  if (hidden % heads_of(config) != 0) {
    throw InputError(
        fmt::format("there is no head_dim, and a hidden size of {} does not divide among {} heads", hidden,
                    heads_of(config)));
  }
  return hidden / heads_of(config);
}

std::optional<int> depth_of(const Section& config) {
  return config.integer({"num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth"});
}

std::optional<int> window_of(const Section& config) {
  if (config.equals("use_sliding_window", false)) return std::nullopt;
  return config.integer(kWindowKeys);
}

using KindCounts = std::map<std::string, std::optional<int>>;

// From a key that gives each layer's kind. Kinds with no softmax attention are left out.
std::optional<KindCounts> listed_kinds(const Section& config, std::vector<std::string>& notes) {
  static const std::map<std::string, std::string> kKinds = {{"full_attention", kFull},
                                                            {"attention", kFull},
                                                            {"*", kFull},
                                                            {"0", kFull},
                                                            {"global", kFull},
                                                            {"local", kSliding},
                                                            {"sliding_attention", kSliding},
                                                            {"1", kSliding},
                                                            {"chunked_attention", kChunked},
                                                            {"linear_attention", ""},
                                                            {"mamba", ""},
                                                            {"conv", ""},
                                                            {"moe", ""},
                                                            {"mlp", ""},
                                                            {"M", ""},
                                                            {"E", ""},
                                                            {"-", ""}};
  std::map<std::string, int> labels;
  if (const Json* list =
          config.list({"layer_types", "layers_block_type", "hybrid_layer_pattern", "attention_layers"})) {
    for (const Json& label : *list) ++labels[label.is_string() ? label.get<std::string>() : label.dump()];
  } else {
    for (char label : config.text({"hybrid_override_pattern"})) ++labels[{label}];
  }
  if (labels.empty()) return std::nullopt;
  KindCounts kinds;
  for (const auto& [label, count] : labels) {
    if (!kKinds.contains(label)) {
      notes.push_back(fmt::format("{} layers are of the unknown kind '{}', and are left out", count, label));
    } else if (const std::string& kind = kKinds.at(label); !kind.empty()) {
      kinds[kind] = kinds[kind].value_or(0) + count;
    }
  }
  return kinds;
}

// How many of a hybrid model's layers attend, where a rule or a list other than listed_kinds' says so.
std::optional<int> attending_layers(const Section& config, int depth) {
  if (const auto interval = config.integer({"full_attention_interval"})) return depth / *interval;
  if (const Json* layers = config.list({"attn_layer_indices"})) return layers->size();
  if (const Json* cycle = config.list({"block_types"}); cycle != nullptr && !cycle->empty()) {
    const auto in_first = [&](size_t layers) {
      return std::count(cycle->begin(), cycle->begin() + layers, "attention");
    };
    return depth / cycle->size() * in_first(cycle->size()) + in_first(depth % cycle->size());
  }
  if (const Json* types = config.list({"attn_type_list"}))
    return std::count(types->begin(), types->end(), Json(1));
  if (const auto linear = config.section({"linear_attn_config"})) {
    if (const Json* layers = linear->list({"full_attn_layers"})) return layers->size();
  }
  const auto period = config.integer({"attn_layer_period"}),
             offset = config.integer({"attn_layer_offset"}, 0);
  if (period && offset) return (depth - *offset + (*period - 1)) / *period;
  return std::nullopt;
}

KindCounts kinds_of(const Section& config, std::vector<std::string>& notes) {
  if (auto kinds = listed_kinds(config, notes)) return *kinds;
  const std::optional<int> depth = depth_of(config);
  const auto split = [&](int full, const char* others) {
    return KindCounts{{kFull, full}, {others, *depth - full}};
  };
  if (const auto count = depth ? attending_layers(config, *depth) : std::nullopt) {
    // RecurrentGemma's window is for all that attend.
    if (config.has({"attention_window_size"})) return {{kSliding, *count}};
    if (window_of(config)) notes.emplace_back("the config does not say which layers its window is for");
    return {{kFull, std::max(*count, 0)}};
  }
  const bool is_hybrid = config.has({"attn_layer_period", "linear_attn_config"});
  const char* local = window_of(config)                      ? kSliding
                      : config.has({"attention_chunk_size"}) ? kChunked
                                                             : nullptr;
  if (local == nullptr) return {{kFull, is_hybrid ? std::nullopt : depth}};
  if (const auto period = config.integer({"sliding_window_pattern"}); period && depth) {
    return split(*depth / *period, local);
  }
  if (const auto first_local = config.integer({"max_window_layers"}, 0); first_local && depth) {
    return split(std::min(*first_local, *depth), local);
  }
  // Llama 4's layers without rotary embeddings, which are marked 0, are its global ones.
  if (const Json* rope = config.list({"no_rope_layers"});
      rope && std::ssize(*rope) == depth && local == kChunked) {
    return split(static_cast<int>(std::count(rope->begin(), rope->end(), Json(0))), local);
  }
  // These families mix local and global layers by a rule in their code.
  if (is_family(config, {"gemma", "cohere", "llama4", "gpt_oss", "gpt_neo"})) {
    notes.emplace_back(
        "the config does not say which layers are local and which global, so both kinds are listed");
    return {{kFull, std::nullopt}, {local, std::nullopt}};
  }
  return {{local, depth}};
}

Layer decoder_layer(const Section& config, const std::string& kind, std::optional<int> count) {
  Layer layer{.name = kind, .count = count, .heads_q = heads_of(config), .heads_kv = kv_heads_of(config)};
  Problem& problem = layer.problem;
  problem.kv = KvStorage::kPaged;
  problem.causal = !config.equals("use_bidirectional_attention", true) &&
                   !config.equals("use_bidirectional_attention", "all");
  const bool local = kind != kFull;
  // Transformers' own configs of this family leave it to the code that local layers have sinks and more
  // heads.
  const bool local_by_code =
      local && is_family(config, {"mimo_v2_flash"}) && !config.has({"swa_num_key_value_heads"});
  if (local_by_code) layer.heads_kv *= 2;
  layer.heads_kv = config.integer({local ? "swa_num_key_value_heads" : "num_global_key_value_heads"})
                       .value_or(layer.heads_kv);
  if (config.has({"kv_lora_rank"})) {
    problem.head_dim =
        config.required({"qk_nope_head_dim"}) + config.integer({"qk_rope_head_dim"}, 0).value_or(0);
  } else {
    const auto own_size = config.integer({local ? "swa_head_dim" : "global_head_dim"});
    problem.head_dim = own_size ? *own_size : head_dim_of(config);
  }
  problem.head_dim_v =
      config.integer({local ? "swa_v_head_dim" : "v_head_dim", "v_head_dim"}).value_or(problem.head_dim);
  if (kind == kSliding) problem.window_left = config.required(kWindowKeys) - 1;
  if (kind == kChunked) problem.chunk = config.required({"attention_chunk_size"});
  layer.softcap = config.number({"attn_logit_softcapping"});
  problem.softcap = layer.softcap != 0;
  // These families have no key for their sinks.
  problem.sinks = local_by_code || is_family(config, {"gpt_oss", "granite_swa", "granitemoe_swa", "flint"}) ||
                  config.equals(local ? "add_swa_attention_sink_bias" : "add_full_attention_sink_bias", true);
  if (config.has({"index_topk", "compress_ratios", "blocksparse_block_size"})) {
    layer.unsupported.emplace_back("sparse attention is not dense attention over a range of keys");
  }
  const auto attention = config.section({"attn_config"});
  problem.alibi = config.equals("alibi", true) || (attention && attention->equals("alibi", true)) ||
                  config.text({"model_type"}) == "bloom";
  return layer;
}

// Latent attention expands K and V for prefill, and decodes straight from the latent cache, which is also V.
std::vector<Layer> latent_layers(const Section& config, const Layer& expanded) {
  Layer prefill = expanded, decode = expanded;
  prefill.name = "latent prefill";
  prefill.heads_kv = prefill.heads_q;
  prefill.problem.kv = KvStorage::kPacked;
  prefill.decode = false;
  decode.name = "latent decode";
  decode.heads_kv = 1;
  decode.problem.head_dim_v = config.required({"kv_lora_rank"});
  decode.problem.head_dim = decode.problem.head_dim_v + config.integer({"qk_rope_head_dim"}, 0).value_or(0);
  decode.problem.v_in_k = true;
  decode.prefill = false;
  return {prefill, decode};
}

void shard(Layer& layer, int ranks) {
  const Shape heads = divide_heads({.heads_q = layer.heads_q, .heads_kv = layer.heads_kv}, ranks);
  layer.heads_q = heads.heads_q;
  layer.heads_kv = heads.heads_kv;
}

// A tower that cannot be read does not stop the language model from being tuned.
void add_vision_tower(Model& model, const Section& config, int ranks) {
  try {
    const int head_dim = head_dim_of(config);
    Layer layer{.name = "vision",
                .count = depth_of(config),
                .heads_q = heads_of(config),
                .heads_kv = kv_heads_of(config),
                .problem = {.head_dim = head_dim, .head_dim_v = head_dim},
                .decode = false};
    shard(layer, ranks);
    model.layers.push_back(layer);
  } catch (const InputError& error) {
    model.notes.push_back(fmt::format("the vision tower is left out: {}", error.what()));
  }
}

DataType dtype_of(const Section& root, const Section& text, std::vector<std::string>& notes) {
  std::string name = text.text({"dtype", "torch_dtype"});
  if (name.empty()) name = root.text({"dtype", "torch_dtype"});
  if (name == "float16") return DataType::kFp16;
  if (name != "bfloat16") {
    notes.push_back(fmt::format("the config {}; bf16 is used unless --dtype says otherwise",
                                name.empty() ? "names no type" : "names the type " + name));
  }
  return DataType::kBf16;
}

bool mentions(std::string_view text, Keys words) {
  return std::ranges::any_of(words,
                             [&](const char* word) { return text.find(word) != std::string_view::npos; });
}

// Empty if the config lists none.
std::string class_names(const Section& root) {
  const Json* classes = root.list({"architectures"});
  return classes != nullptr ? classes->dump(-1, ' ', /*ensure_ascii=*/true) : "";
}

void require_decoder(const Section& root, const Section& text) {
  const std::string classes = class_names(root);
  const bool like_bert = text.has({"type_vocab_size"}) || text.text({"model_type"}).ends_with("bert");
  if (text.equals("is_encoder_decoder", true) || mentions(classes, {"ForMaskedLM"}) ||
      (like_bert && !text.equals("is_decoder", true) && !mentions(classes, {"ForCausalLM"}))) {
    throw InputError("it is not a decoder-only model; list its shapes in a file for --workload");
  }
  if (is_family(text, {"mamba", "xlstm", "rwkv"})) throw InputError("the model has no softmax attention");
}

// What the layers that are listed may get wrong.
void note_doubts(const Section& root, const Section& text, std::vector<std::string>& notes) {
  const std::string classes = class_names(root);
  if (!classes.empty() && !mentions(classes, {"CausalLM", "Generation", "LMHead"}))
    notes.push_back(fmt::format("{:.80} may not generate text, but is taken for a causal decoder", classes));
  std::set<std::string> known(kWindowKeys.begin(), kWindowKeys.end());
  known.insert({"use_sliding_window", "max_window_layers"});
  for (const auto& [key, value] : text.json().items()) {
    if (known.contains(key) || key.ends_with("sliding_window_pattern") || value.is_null() || value == false)
      continue;
    if (mentions(key, {"window", "local_att", "sparse_att", "cross_att", "attn_every"}))
      notes.push_back(
          fmt::format("the key {:.60} is not understood, so the layers may be other than listed", key));
  }
}

// One config for each distinct entry of per_layer_config, with only the layers that it describes.
std::vector<Json> uniform_configs(const Section& text) {
  const auto changes = text.section({"per_layer_config"});
  if (!changes || changes->json().empty()) return {text.json()};
  const Json* listed = text.list({"layer_types"});
  if (listed == nullptr) throw InputError("per_layer_config needs layer_types");
  std::vector<Json> of_layer(listed->size(), Json::object());
  for (const auto& [key, value] : changes->json().items()) {
    const auto layer = parse_value<size_t>(key, "a key of per_layer_config");
    if (layer >= of_layer.size() || !value.is_object())
      throw InputError(fmt::format("per_layer_config.{} must be an object, for one of layer_types", key));
    of_layer[layer] = value;
  }
  std::map<std::string, Json> configs;
  for (size_t layer = 0; layer < of_layer.size(); ++layer) {
    const auto [place, is_new] = configs.try_emplace(of_layer[layer].dump(), text.json());
    Json& config = place->second;
    if (is_new) {
      config.update(of_layer[layer]);
      config["layer_types"] = Json::array();
    }
    config["layer_types"].push_back(listed->at(layer));
  }
  std::vector<Json> all;
  all.reserve(configs.size());
  for (auto& [name, config] : configs) all.push_back(std::move(config));
  return all;
}

void add_decoder(Model& model, const Section& config, int ranks) {
  for (const auto& [kind, count] : kinds_of(config, model.notes)) {
    if (count == 0) continue;
    const Layer layer = decoder_layer(config, kind, count);
    for (Layer& part : config.has({"kv_lora_rank"}) ? latent_layers(config, layer) : std::vector{layer}) {
      shard(part, ranks);
      model.layers.push_back(std::move(part));
    }
  }
}

Model model_of(const Section& root, const Deployment& deployment) {
  const Section outer = root.section({"thinker_config"}).value_or(root);
  const Section text = outer.section({"text_config", "llm_config", "language_config"}).value_or(outer);
  require_decoder(root, text);
  Model model{.max_context = text.integer({"max_position_embeddings", "n_positions"})};
  for (const Json& config : uniform_configs(text)) add_decoder(model, text.with(config), deployment.ranks());
  note_doubts(root, text, model.notes);
  if (text.equals("use_bidirectional_attention", "vision")) {
    model.notes.emplace_back(
        "image tokens attend in both directions; a prompt with images needs a problem with tree_mask=1, "
        "which is not listed");
  }
  if (const auto vision = outer.section({"vision_config"}))
    add_vision_tower(model, *vision, deployment.ranks());
  if (outer.has({"audio_config"})) model.notes.emplace_back("the audio tower is left out");

  const DataType dtype = deployment.dtype ? *deployment.dtype : dtype_of(root, text, model.notes);
  const Problem served = deployment.problem();
  for (Layer& layer : model.layers) {
    Problem& problem = layer.problem;
    problem.dtype = dtype;
    problem.numerics = served.numerics;
    if (problem.paged()) {
      problem.page_size = served.page_size;
      if (problem.v_in_k && served.layout != KvLayout::kRows) {
        layer.unsupported.emplace_back("a vectorized V cannot be part of K");
      } else {
        problem.layout = served.layout;
      }
      if (deployment.kv_dtype) set_kv_dtype(problem, *deployment.kv_dtype);
    }
    problem = canonical(problem);
    validate(problem);
    if (const auto reason = why_unsupported_everywhere(problem)) layer.unsupported.push_back(*reason);
  }
  return model;
}

}  // namespace

std::filesystem::path config_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path / "config.json" : path;
}

Model read_model(const std::filesystem::path& path, const Deployment& deployment) {
  const auto file = config_file(path);
  const Json root = parse_json(read_text_file(file), file.string());
  try {
    if (!root.is_object()) throw InputError("a model's config must be a JSON object");
    return model_of(Section(root, ""), deployment);
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

}  // namespace attune
