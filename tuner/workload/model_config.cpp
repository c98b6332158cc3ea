// From a config to a Model: finds the decoder and the vision tower, and applies the Deployment.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tuner/workload/config_doubts.h"
#include "tuner/workload/config_geometry.h"
#include "tuner/workload/model.h"
#include "tuner/workload/text_file.h"

namespace attune {
namespace {

// What is longer than any list of layers, such as a table of quantized weights, is not kept.
constexpr JsonLimits kConfigLimits{.entries = kMaxLayers, .values = 1 << 18};

void add_notes(Model& model, const std::vector<std::string>& notes) {
  model.notes.insert(model.notes.end(), notes.begin(), notes.end());
}

void shard(Layer& layer, int ranks) {
  const Shape heads = divide_heads({.heads_q = layer.heads_q, .heads_kv = layer.heads_kv}, ranks);
  layer.heads_q = heads.heads_q;
  layer.heads_kv = heads.heads_kv;
}

// Layers that are alike become one, with their count.
void add_decoder(Model& model, const Section& config, int ranks) {
  std::multimap<LayerKind, ConfigLayer> sources;
  for (const ConfigLayer& source : attention_layers(config, model.notes))
    sources.emplace(source.kind, source);
  std::map<std::tuple<std::string, int, int, Problem, ListLength, double, bool>, size_t> places;
  for (const auto& [kind, source] : sources) {
    for (Layer& layer : decoder_geometry(source)) {
      shard(layer, ranks);
      const auto [place, is_new] =
          places.try_emplace({layer.name, layer.heads_q, layer.heads_kv, layer.problem, layer.list,
                              layer.softcap, source.is_sparse},
                             model.layers.size());
      if (is_new) {
        model.layers.push_back(std::move(layer));
      } else if (layer.count) {
        *model.layers[place->second].count += *layer.count;
      }
    }
  }
  if (sources.empty()) model.notes.emplace_back("no layer of the decoder is known to have softmax attention");
}

// A tower that cannot be read does not stop the language model from being tuned.
void add_vision_tower(Model& model, const Section& tower, int ranks) {
  Trail trail;
  const Section config(tower.json(), tower.prefix(), trail);
  try {
    Layer layer = vision_geometry(config);
    shard(layer, ranks);
    model.layers.push_back(layer);
    add_notes(model, unread_sizes(config));
  } catch (const InputError& error) {
    model.notes.push_back(fmt::format("the vision tower is left out: {}", error.what()));
  }
}

DataType dtype_of(const Section& root, const Section& text, std::vector<std::string>& notes) {
  std::string_view name = text.text({"dtype", "torch_dtype"});
  if (name.empty()) name = root.text({"dtype", "torch_dtype"});
  if (name == "float16") return DataType::kFp16;
  if (name != "bfloat16") {
    notes.push_back(fmt::format("the config {}; bf16 is used unless --dtype says otherwise",
                                name.empty() ? "names no type" : fmt::format("names the type {:.60}", name)));
  }
  return DataType::kBf16;
}

bool mentions(std::string_view text, Keys words) {
  return std::ranges::any_of(words,
                             [&](const char* word) { return text.find(word) != std::string_view::npos; });
}

// Empty if the config lists none.
std::string class_names(const Section& root) {
  std::string names;
  if (const Json* classes = root.list({"architectures"})) {
    for (const Json& name : *classes) names += (names.empty() ? "" : ", ") + excerpt(name);
  }
  return names;
}

void require_decoder(const Section& root, const Section& text) {
  const std::string classes = class_names(root);
  const bool like_bert = text.has({"type_vocab_size"}) || text.text({"model_type"}).ends_with("bert");
  if (text.equals("is_encoder_decoder", true) || mentions(classes, {"ForMaskedLM"}) ||
      (like_bert && !text.equals("is_decoder", true) && !mentions(classes, {"ForCausalLM"}))) {
    throw InputError("it is not a decoder-only model; list its shapes in a file for --workload");
  }
  if (text.is_family({"mamba* falcon_mamba xlstm rwkv*"}))
    throw InputError("the model has no softmax attention");
}

// What the decoder's layers may get wrong.
void note_doubts(Model& model, const Section& root, const Section& text) {
  const std::string classes = class_names(root);
  if (!classes.empty() && !mentions(classes, {"CausalLM", "Generation", "LMHead"}) &&
      std::ranges::any_of(model.layers, [](const Layer& layer) { return layer.problem.causal; })) {
    model.notes.push_back(
        fmt::format("{:.80} may not generate text, but is taken for a causal decoder", classes));
  }
  if (text.equals("attn_type", "bi"))
    model.notes.emplace_back("attn_type is bi, but the layers are taken for a causal decoder's");
  if (!model.layers.empty()) {
    add_notes(model, unread_keys(text));
    add_notes(model, missing_keys(text));
  }
  if (text.equals("use_bidirectional_attention", "vision")) {
    model.notes.emplace_back(
        "image tokens attend in both directions; a prompt with images needs a problem with tree_mask=1, "
        "which is not listed");
  }
}

void deploy(Layer& layer, const Deployment& deployment, DataType dtype) {
  const Problem served = deployment.problem();
  Problem& problem = layer.problem;
  problem.dtype = dtype;
  problem.numerics = served.numerics;
  if (problem.paged()) {
    // The model's indexer chooses pages of its own size.
    if (!problem.lists_pages()) problem.page_size = served.page_size;
    if (problem.v_in_k && served.layout != KvLayout::kRows) {
      layer.unsupported.emplace_back("a vectorized V cannot be part of K");
    } else {
      problem.layout = served.layout;
    }
    if (deployment.kv_dtype) set_kv_dtype(problem, *deployment.kv_dtype);
  }
  deployment.apply_sparse(problem);
  problem = canonical(problem);
  try {
    validate(problem);
  } catch (const InputError& error) {
    // Much that suits the model's other layers cannot go with lists.
    if (problem.sparsity == Sparsity::kNone) throw;
    return layer.unsupported.push_back(error.what());
  }
  if (const auto reason = why_unsupported_everywhere(problem)) layer.unsupported.push_back(*reason);
}

void note_unused_flags(Model& model, const Deployment& deployment) {
  const auto any = [&](const auto& holds) {
    return std::ranges::any_of(model.layers, holds, &Layer::problem);
  };
  if (deployment.sparse != SparseFlags{} && !any(&Problem::lists_tokens)) {
    model.notes.emplace_back("no layer reads token lists, so the flags for them are not used");
  } else if (deployment.sparse.second_pool && !any(&Problem::has_second_pool)) {
    model.notes.emplace_back("no layer has a second pool, so --second-pool is not used");
  }
  if (deployment.page_size && any([&](const Problem& problem) {
        return problem.lists_pages() && problem.page_size != deployment.page_size;
      }))
    model.notes.emplace_back("--page-size does not apply to page lists, whose pages have the config's size");
}

// A nested decoder that names no family is of its parent's.
Section decoder_of(const Section& outer) {
  const Section text = outer.section({"text_config", "llm_config", "language_config"}).value_or(outer);
  return text.of_family((text.has({"model_type"}) ? text : outer).text({"model_type"}));
}

Model model_of(const Section& root, const Deployment& deployment) {
  const Section outer = root.section({"thinker_config"}).value_or(root);
  const Section text = decoder_of(outer);
  const auto vision = outer.section({"vision_config"});
  const bool has_audio = outer.has({"audio_config"});
  require_decoder(root, text);
  Model model{.max_context = text.integer({"max_position_embeddings", "n_positions", "max_seq_len",
                                           "seq_length", "max_context_length"})};
  add_decoder(model, text, deployment.ranks());
  note_doubts(model, root, text);
  if (vision) add_vision_tower(model, *vision, deployment.ranks());
  if (has_audio) model.notes.emplace_back("the audio tower is left out");
  if (&text.json() != &outer.json()) add_notes(model, unread_towers(outer));
  if (&outer.json() != &root.json()) add_notes(model, unread_towers(root));
  const DataType dtype = deployment.dtype ? *deployment.dtype : dtype_of(root, text, model.notes);
  for (Layer& layer : model.layers) deploy(layer, deployment, dtype);
  note_unused_flags(model, deployment);
  return model;
}

}  // namespace

Model read_model(const std::filesystem::path& model, const Deployment& deployment) {
  const auto file = config_file(model);
  const Json root = parse_json(read_text_file(file), file.string(), kConfigLimits);
  try {
    if (root.is_discarded()) throw InputError(fmt::format("it is over the limit of {} entries", kMaxLayers));
    if (!root.is_object()) throw InputError("a model's config must be a JSON object");
    Trail trail;
    return model_of(Section(root, "", trail), deployment);
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

}  // namespace attune
