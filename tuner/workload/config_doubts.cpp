#include "tuner/workload/config_doubts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <functional>

namespace attune::inline model_config {
namespace {

constexpr size_t kMaxNamedKeys = 20;
constexpr size_t kMaxKeyLength = 60;

// A key, matched by whole words: "numKvHeads" is as "num_kv_heads".
class Words {
 public:
  explicit Words(std::string_view key) {
    unsigned char previous = 0;
    for (const unsigned char letter : key.substr(0, kMaxKeyLength)) {
      if (std::isupper(letter) != 0 && std::islower(previous) != 0) text_ += '_';
      text_ += letter == ' ' || letter == '-' ? '_' : std::tolower(letter);
      previous = letter;
    }
    text_ += '_';
  }

  // Each may be several words, as in "every_n".
  bool has(Keys choices) const {
    return std::ranges::any_of(choices, [&](std::string_view words) {
      for (size_t at = text_.find(words); at != std::string::npos; at = text_.find(words, at + 1)) {
        if (text_[at - 1] == '_' && text_[at + words.size()] == '_') return true;
      }
      return false;
    });
  }

 private:
  std::string text_ = "_";
};

// Of other parts of a model, or of no effect on which kernel it needs.
bool is_false_friend(const Words& key) {
  return key.has({"quantization", "compression", "rope",   "rotary",   "norm",  "layernorm",
                  "dropout",      "pdrop",       "lm",     "mtp",      "nextn", "mlp",
                  "ffn",          "moe",         "expert", "experts",  "dense", "ngram",
                  "index",        "indexer",     "gate",   "freeze",   "token", "id2label",
                  "label2id",     "vision",      "audio",  "auto_map", "output"});
}

// Of the layers that are not softmax attention.
bool is_recurrent(const Words& key) { return key.has({"mamba", "ssm", "linear"}); }

bool is_size(const Json& value) {
  return value.is_number_integer() || value.is_discarded() ||
         (value.is_array() && value[0].is_number_integer());
}

bool is_head_geometry(const Words& key, const Json& value) {
  return is_size(value) && !is_recurrent(key) && key.has({"head", "heads", "nhead", "nheads", "headdim"});
}

// What was assumed that the key may contradict, if anything.
const char* contradicted_fallback(const Words& key, const Json& value, const Trail& trail) {
  const bool of_attention = key.has({"attention", "attn"});
  if (trail.fallbacks.contains(Fallback::kKvHeads) && !is_recurrent(key) && !key.has({"dim", "bias"}) &&
      (key.has({"kv", "key_value", "gqa", "mqa", "multi_query", "grouped"}) ||
       (is_size(value) && key.has({"heads", "group", "groups"})))) {
    return "there are taken to be as many KV heads as query heads";
  }
  if (trail.fallbacks.contains(Fallback::kHeadSize) && !is_recurrent(key) && is_size(value) &&
      (key.has({"head", "headdim", "d_k", "d_kv", "d_v"}) ||
       ((of_attention || key.has({"qk", "qkv", "kv", "key", "query", "value"})) &&
        key.has({"dim", "size", "width", "channels"})))) {
    return "the head size is inferred";
  }
  if (trail.fallbacks.contains(Fallback::kLayersAlike) &&
      (key.has(
           {"hybrid", "per_layer", "layer_types", "layer_configs", "mixer", "mamba_step", "interleaved"}) ||
       (value.is_array() && key.has({"layer", "layers", "block", "blocks"})) ||
       (of_attention &&
        (value.is_array() || key.has({"layer", "layers", "interval", "period", "freq", "pattern"}))))) {
    return "all layers are taken to be alike";
  }
  return nullptr;
}

bool changes_any_layer(const Words& key, const Json& value) {
  return is_head_geometry(key, value) ||
         key.has({"window", "windows", "sliding", "swa", "local_attention", "local_attn", "sparse_attention",
                  "sparse_attn", "sparse_config", "cross_attention", "cross_attn", "attn_every", "sink",
                  "sinks", "relative_attention", "position_bias", "rel_extent", "skip"});
}

using Visit = std::function<bool(const std::string& name, const Words& key, const Json& value)>;

// Visits the keys that were not read and are switched on. Where `visit` returns true, nothing more is visited
// within the outermost such key. Returns whether that happened.
bool visit_unread(const Json& object, const std::string& prefix, const Trail& trail, bool is_read,
                  const Visit& visit) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_null() || value == false || value == 0 || (value.is_structured() && value.empty())) continue;
    const Words words(key);
    if (is_false_friend(words)) continue;
    const bool in_list = object.is_array();
    const std::string name = in_list ? prefix + "[]" : prefix + key.substr(0, kMaxKeyLength);
    const bool was_read = in_list ? is_read : trail.values.contains(&value);
    bool found = !was_read && !in_list && visit(name, words, value);
    if (!found && value.is_structured() && !is_recurrent(words))
      found = visit_unread(value, value.is_array() ? name : name + ".", trail, was_read, visit);
    if (found && !is_read) return true;
  }
  return false;
}

std::vector<std::string> notes_on(const Section& config,
                                  const std::function<std::string(const Words&, const Json&)>& doubt_of) {
  std::vector<std::string> notes;
  visit_unread(config.json(), config.prefix(), config.trail(), /*is_read=*/true,
               [&](const std::string& name, const Words& key, const Json& value) {
                 if (notes.size() > kMaxNamedKeys) return true;
                 const std::string doubt = doubt_of(key, value);
                 if (doubt.empty()) return false;
                 const std::string note = fmt::format("the key {:.200} is not understood, {}", name, doubt);
                 if (std::ranges::count(notes, note) == 0) notes.push_back(note);
                 return true;
               });
  if (notes.size() > kMaxNamedKeys) notes.back() = "further keys are not understood, and are not named";
  return notes;
}

std::string fallback_doubt(const Words& key, const Json& value, const Trail& trail) {
  const char* fallback = contradicted_fallback(key, value, trail);
  return fallback != nullptr ? std::string("and ") + fallback : "";
}

}  // namespace

std::vector<std::string> unread_keys(const Section& decoder) {
  return notes_on(decoder, [&](const Words& key, const Json& value) {
    const std::string doubt = fallback_doubt(key, value, decoder.trail());
    return doubt.empty() && changes_any_layer(key, value) ? "so the layers may be other than listed" : doubt;
  });
}

std::vector<std::string> unread_sizes(const Section& config) {
  return notes_on(config, [&](const Words& key, const Json& value) {
    return fallback_doubt(key, value, config.trail());
  });
}

std::vector<std::string> unread_towers(const Section& outer) {
  std::vector<std::string> notes;
  const auto has_heads = [](const std::string&, const Words& key, const Json& value) {
    return is_head_geometry(key, value);
  };
  for (const auto& [key, value] : outer.json().items()) {
    if (!value.is_object() || outer.trail().values.contains(&value) || key.starts_with("quantization"))
      continue;
    if (notes.size() < kMaxNamedKeys && visit_unread(value, "", outer.trail(), /*is_read=*/false, has_heads))
      notes.push_back(fmt::format("the attention in {}{:.60} is left out", outer.prefix(), key));
  }
  return notes;
}

}  // namespace attune::inline model_config
