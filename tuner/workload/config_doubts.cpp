#include "tuner/workload/config_doubts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <functional>

#include "tuner/workload/config_layers.h"
#include "tuner/workload/notes.h"

namespace attune::inline model_config {
namespace {

constexpr size_t kMaxKeyLength = 60;

// A key, matched by whole words: "numKvHeads" and "numKVHeads" are as "num_kv_heads".
class Words {
 public:
  explicit Words(std::string_view key) { append(key); }

  void append(std::string_view words) {
    const auto letter = [&](size_t at) -> unsigned char { return at < words.size() ? words[at] : 0; };
    for (size_t at = 0; at < std::min(words.size(), kMaxKeyLength); ++at) {
      const bool begins_word = at > 0 && std::isupper(letter(at)) != 0 &&
                               (std::islower(letter(at - 1)) != 0 ||
                                (std::isupper(letter(at - 1)) != 0 && std::islower(letter(at + 1)) != 0));
      if (begins_word) text_ += '_';
      text_ += letter(at) == ' ' || letter(at) == '-' ? '_' : std::tolower(letter(at));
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

bool is_of_attention(const Words& key) { return key.has({"attention", "attn"}); }

// Of other parts of a model, or of no effect on which kernel it needs.
bool is_false_friend(const Words& key) {
  if (key.has({"quantization", "compression", "rope",     "rotary", "norm",   "layernorm", "dropout",
               "pdrop",        "mtp",         "nextn",    "mlp",    "ffn",    "moe",       "expert",
               "experts",      "ngram",       "indexer",  "gate",   "freeze", "id2label",  "label2id",
               "vision",       "audio",       "auto_map", "output"})) {
    return true;
  }
  // Keys of attention use these words too: index_n_heads is an indexer's, but attn_layer_index is not.
  return key.has({"dense", "index", "token", "lm"}) && !is_of_attention(key) &&
         !key.has({"window", "sliding", "swa", "sink", "prefix_lm", "layer_index"});
}

// Where a key's text chooses a kind of attention, as in attention_type: "multi_query", its words count too.
Words words_of(std::string_view key, const Json& value) {
  Words words(key);
  if (value.is_string() && (is_of_attention(words) || words.has({"pos", "position", "positional", "mask"})))
    words.append(value.get_ref<const std::string&>());
  return words;
}

bool is_off(const Json& value) { return value == false || value == 0; }

// Of the layers that are not softmax attention.
bool is_recurrent(const Words& key) { return key.has({"mamba", "ssm", "linear"}); }

bool is_size(const Json& value) {
  return value.is_number_integer() || value.is_discarded() ||
         (value.is_array() && value[0].is_number_integer());
}

bool is_head_geometry(const Words& key, const Json& value) {
  return is_size(value) && !is_recurrent(key) && key.has({"head", "heads", "nhead", "nheads", "headdim"});
}

bool may_give_kv_heads(const Words& key, const Json& value) {
  return !is_recurrent(key) && !key.has({"dim", "bias"}) &&
         (key.has({"kv", "kvhead", "kvheads", "nkv", "nkvh", "key_value", "gqa", "mqa", "multi_query",
                   "multiquery", "grouped"}) ||
          (is_size(value) && key.has({"heads", "group", "groups"})));
}

bool may_give_head_size(const Words& key, const Json& value) {
  return !is_recurrent(key) && is_size(value) &&
         (key.has({"head", "headdim", "d_k", "d_kv", "d_q", "d_qk", "d_qkv", "d_v", "d_attn"}) ||
          ((is_of_attention(key) || key.has({"qk", "qkv", "kv", "key", "query", "value"})) &&
           key.has({"dim", "size", "width", "channels"})));
}

bool may_tell_layers_apart(const Words& key, const Json& value) {
  return key.has(
             {"hybrid", "per_layer", "layer_types", "layer_configs", "mixer", "mamba_step", "interleaved"}) ||
         (value.is_array() && key.has({"layer", "layers", "block", "blocks"})) ||
         (is_of_attention(key) &&
          (value.is_array() || key.has({"layer", "layers", "interval", "period", "freq", "pattern"})));
}

// What was assumed that the key may contradict, if anything.
const char* contradicted_fallback(const Words& key, const Json& value, const Trail& trail) {
  using enum Fallback;
  if (is_off(value)) {
    const bool is_switch = value.is_boolean() && key.has({"use", "enable", "enabled"});
    return trail.took(kWindowInUse) && is_switch && key.has({"window", "sliding", "swa"})
               ? "the window is taken to be in use"
               : nullptr;
  }
  const bool kv_heads = may_give_kv_heads(key, value), head_size = may_give_head_size(key, value),
             layers = may_tell_layers_apart(key, value);
  if (trail.took(kKvHeads) && kv_heads) return "there are taken to be as many KV heads as query heads";
  if (trail.took(kHeadSize) && head_size) return "the head size is inferred";
  if (trail.took(kLayersAlike) && layers) return "all layers are taken to be alike";
  if (trail.took(kClassDefault) && (kv_heads || head_size || layers))
    return "defaults of the model's class are used";
  return nullptr;
}

bool changes_mask(const Words& key) {
  return key.has({"window", "windows", "sliding", "swa", "sink", "sinks", "bidirectional", "non_causal",
                  "noncausal", "prefix_lm", "prefixlm", "moba", "nsa", "blocksparse", "sparse_config",
                  "sparse_topk"}) ||
         (is_of_attention(key) && key.has({"local", "sparse", "cross", "every", "chunk", "chunked", "topk"}));
}

bool changes_scores(const Words& key) {
  // The logits of the output and of a router may be capped too.
  const bool is_cap = key.has({"softcap", "softcapping", "cap", "capping"}) &&
                      (is_of_attention(key) || !key.has({"final", "logit", "logits", "router"}));
  return is_cap || key.has({"alibi", "relative_attention", "relative_key", "position_bias", "rel_extent"});
}

bool changes_any_layer(const Words& key, const Json& value) {
  if (is_off(value)) return key.has({"causal"}) && !changes_mask(key);
  return is_head_geometry(key, value) || changes_mask(key) || changes_scores(key) || key.has({"skip"});
}

using Visit = std::function<bool(const std::string& name, const Words& key, const Json& value)>;

// Visits the keys that were not read. Where `visit` returns true, nothing more is visited
// within the outermost such key. Returns whether that happened.
bool visit_unread(const Json& object, const std::string& prefix, const Trail& trail, bool is_read,
                  const Visit& visit) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_null() || (value.is_structured() && value.empty())) continue;
    if (is_false_friend(Words(key))) continue;
    const Words words = words_of(key, value);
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
  NoteList notes("further keys are not understood");
  visit_unread(config.json(), config.prefix(), config.trail(), /*is_read=*/true,
               [&](const std::string& name, const Words& key, const Json& value) {
                 if (notes.is_full()) return true;
                 const std::string doubt = doubt_of(key, value);
                 if (doubt.empty()) return false;
                 notes.add(fmt::format("the key {:.200} is not understood, {}", name, doubt));
                 return true;
               });
  return notes.all();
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

std::vector<std::string> missing_keys(const Section& decoder) {
  std::vector<std::string> notes;
  // A null is no omission: it sets the class's default aside.
  const auto check = [&](bool may_matter, Keys keys, const char* assumed) {
    const auto is_given = [&](const char* key) { return decoder.json().contains(key); };
    if (!may_matter || std::ranges::any_of(keys, is_given)) return;
    notes.push_back(fmt::format("{}{} is missing, and {}, though the model's class may have another default",
                                decoder.prefix(), *keys.begin(), assumed));
  };
  const Trail& trail = decoder.trail();
  // A config with no model_type has a class only if it is nested in another.
  const bool has_class = !decoder.model_type().empty() || !decoder.prefix().empty();
  const bool is_latent = decoder.has({"kv_lora_rank"});
  check(trail.took(Fallback::kKvHeads) && has_class && !is_latent && !decoder.is_family(kUngroupedFamilies),
        {"num_key_value_heads"}, "is taken to be the number of query heads");
  check(trail.took(Fallback::kHeadSize) && decoder.is_family(kOwnHeadSizeFamilies), {"head_dim"},
        "is taken to be the hidden size over the heads");
  check(is_latent, {"qk_rope_head_dim"}, "is taken to be 0");
  check(is_latent, {"v_head_dim"}, "is taken to be the head size of Q and K");
  check(decoder.is_family(kLocalFamilies) && !decoder.has(kWindowKeys),
        {"sliding_window", "attention_chunk_size"}, "all layers are taken to be global");
  check(trail.took(Fallback::kLayersAlike) && decoder.is_family(kHybridFamilies),
        {"layer_types", "index_topk"}, "all layers are taken to have softmax attention over all keys");
  return notes;
}

std::vector<std::string> unread_sizes(const Section& config) {
  return notes_on(config, [&](const Words& key, const Json& value) {
    return fallback_doubt(key, value, config.trail());
  });
}

std::vector<std::string> unread_towers(const Section& outer) {
  NoteList notes("further towers are left out");
  const auto has_heads = [](const std::string&, const Words& key, const Json& value) {
    return !is_off(value) && is_head_geometry(key, value);
  };
  for (const auto& [key, value] : outer.json().items()) {
    if (!value.is_object() || outer.trail().values.contains(&value) || key.starts_with("quantization"))
      continue;
    if (visit_unread(value, "", outer.trail(), /*is_read=*/false, has_heads))
      notes.add(fmt::format("the attention in {}{:.60} is left out", outer.prefix(), key));
  }
  return notes.all();
}

}  // namespace attune::inline model_config
