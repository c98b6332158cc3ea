#include "tuner/workload/config_geometry.h"

#include <fmt/core.h>

#include "tuner/workload/config_sparse.h"

namespace attune::inline model_config {
namespace {

// Far past any kernel's, and small enough to add up.
constexpr int kMaxHeadSize = kMaxSeqlen / 2;

int heads_of(const Section& config) {
  static constexpr Keys kHeadsKeys = {"num_attention_heads", "n_head",          "n_heads",
                                      "num_heads",           "num_query_heads", "attention_heads"};
  config.pass_over(kHeadsKeys);
  const auto of_layer = config.integer({"num_attention_heads_per_layer"});
  return of_layer ? *of_layer : config.required(kHeadsKeys);
}

int kv_heads_of(const Section& config, int heads) {
  const auto given = config.integer({"num_key_value_heads_per_layer", "kv_n_heads", "num_key_value_heads",
                                     "num_kv_heads", "n_kv_heads", "n_head_kv", "num_attention_groups",
                                     "num_query_groups", "n_query_groups"});
  if (const auto group = config.integer({"n_heads_in_group"})) {
    if (heads % *group == 0) return heads / *group;
    throw InputError(fmt::format("{} is {}, which does not divide {} heads",
                                 config.name_of({"n_heads_in_group"}), *group, heads));
  }
  const auto groups = config.integer({"multi_query_group_num"});
  // Falcon's flag overrides its number, except in the newer architecture.
  if (config.equals("multi_query", true) && !config.equals("new_decoder_architecture", true)) return 1;
  if (config.equals("attn_type", "multiquery_attention")) return 1;
  if (given) return *given;
  // ChatGLM's number counts unless its flag is off. OLMo has the flag alone.
  if (config.equals("multi_query_attention", false)) return heads;
  if (groups || config.equals("multi_query_attention", true)) return groups.value_or(1);
  config.trail().fallbacks.insert(Fallback::kKvHeads);
  return heads;
}

int head_dim_of(const Section& config, int heads) {
  // Zamba attends to the hidden state and the embedding side by side, which its kv_channels does not count.
  if (config.is_family({"zamba*"})) {
    config.pass_over({"attention_hidden_size"});
    const auto size = config.integer({"head_dim", "attention_head_dim"});
    return size ? *size : 2 * config.required({"hidden_size"}, kMaxHeadSize) / heads;
  }
  if (const auto size = config.integer({"head_dim", "attention_head_dim", "kv_channels",
                                        "hidden_size_per_head", "head_size", "d_head", "dim_head"})) {
    return *size;
  }
  config.trail().fallbacks.insert(Fallback::kHeadSize);
  // Where a vision tower has embed_dim, its hidden_size is that of the language model.
  const int hidden =
      config.has({"embed_dim"})
          ? config.required({"embed_dim"})
          : config.required({"hidden_size", "n_embd", "n_embed", "d_model", "model_dim", "dim"});
  if (hidden % heads != 0) {
    throw InputError(fmt::format(
        "there is no head_dim, and a hidden size of {} does not divide among {} heads", hidden, heads));
  }
  return hidden / heads;
}

// One kind of layer's own size, which replaces the model's.
std::optional<int> own_size(const ConfigLayer& layer, Keys of_local, Keys of_global = {}) {
  const auto local = layer.config.integer(of_local), global = layer.config.integer(of_global);
  return layer.kind == LayerKind::kSliding || layer.kind == LayerKind::kChunked ? local : global;
}

// Transformers' own configs of this family leave it to the code that local layers have sinks and more heads.
bool is_mimo_local(const ConfigLayer& layer) {
  return layer.kind == LayerKind::kSliding && layer.config.is_family({"mimo_v2_flash"}) &&
         !layer.config.has({"swa_num_key_value_heads"});
}

void read_heads(const ConfigLayer& source, Layer& layer) {
  const Section& config = source.config;
  const int heads = heads_of(config);
  layer.heads_q =
      own_size(source, {"swa_num_attention_heads", "num_sliding_attention_heads"}).value_or(heads);
  auto heads_kv = own_size(source, {"swa_num_key_value_heads"}, {"num_global_key_value_heads"});
  // Gemma 4's global layers have their own number only where K is also V.
  if (source.kind == LayerKind::kFull && config.equals("attention_k_eq_v", false)) heads_kv.reset();
  layer.heads_kv = heads_kv.value_or(kv_heads_of(config, layer.heads_q));
  if (is_mimo_local(source) && layer.heads_kv <= kMaxHeads) layer.heads_kv *= 2;
}

int rope_size_of(const Section& config) {
  return config.integer({"qk_rope_head_dim"}, 0, kMaxHeadSize).value_or(0);
}

void read_head_sizes(const ConfigLayer& source, Layer& layer) {
  const Section& config = source.config;
  Problem& problem = layer.problem;
  if (config.has({"kv_lora_rank"})) {
    config.pass_over({"head_dim", "qk_head_dim", "kv_channels"});
    problem.head_dim = config.required({"qk_nope_head_dim"}, kMaxHeadSize) + rope_size_of(config);
  } else {
    config.pass_over({"head_dim", "qk_rope_head_dim"});
    const auto own = own_size(source, {"swa_head_dim"}, {"global_head_dim"});
    problem.head_dim = own ? *own : head_dim_of(config, layer.heads_q);
  }
  problem.head_dim_v = own_size(source, {"swa_v_head_dim"})
                           .value_or(config.integer({"v_head_dim"}).value_or(problem.head_dim));
}

void read_masks(const ConfigLayer& source, Problem& problem) {
  const Section& config = source.config;
  const bool by_gemma_flag = config.equals("use_bidirectional_attention", true) ||
                             config.equals("use_bidirectional_attention", "all");
  problem.causal = !by_gemma_flag && !config.equals("is_causal", false);
  if (source.kind == LayerKind::kChunked) problem.chunk = config.required({"attention_chunk_size"});
  if (source.kind != LayerKind::kSliding) return;
  const int window = required_window(config);
  if (!config.has({"use_sliding_window"})) config.trail().fallbacks.insert(Fallback::kWindowInUse);
  problem.window_left = window - 1;
  // Without a causal mask it is the reach to each side, except that Gemma's is the two together.
  if (!problem.causal) problem.window_left = problem.window_right = by_gemma_flag ? window / 2 : window;
  problem.sink_tokens = config.integer({"num_sink_tokens"}, 0).value_or(0);
}

void read_scores(const ConfigLayer& source, Layer& layer) {
  const Section& config = source.config;
  Problem& problem = layer.problem;
  layer.softcap = config.number({"attn_logit_softcapping", "max_attn_value"});
  problem.softcap = layer.softcap != 0;
  const bool local_sinks = config.equals("add_swa_attention_sink_bias", true),
             global_sinks = config.equals("add_full_attention_sink_bias", true);
  // These families have no key for their sinks.
  problem.sinks = (source.kind == LayerKind::kFull ? global_sinks : local_sinks) || is_mimo_local(source) ||
                  config.is_family({"gpt_oss* granite_swa granitemoe_swa flint* deepseek_v4* hy_v4*"});
  // Baichuan's 7B models have rotary embeddings, and its 13B ones ALiBi.
  problem.alibi = config.equals("alibi", true) || config.equals("use_alibi", true) ||
                  config.equals("position_embedding_type", "alibi") || config.is_family({"bloom"}) ||
                  (config.is_family({"baichuan"}) && config.equals("hidden_size", 5120));
  // MPT has these whether ALiBi is on or off, and the slopes do not change the kernel.
  if (config.has({"alibi", "use_alibi"})) config.pass_over({"alibi_bias_max", "alibi_max_bias"});
  if (config.is_family({"inkling2*"})) layer.unsupported.emplace_back("its sinks differ from query to query");
}

// Only training reads it, so a value that is no number does not stop the config from being read.
bool has_dropout(const Section& config) {
  const Json* share = config.value({"attention_dropout", "attn_pdrop", "attention_probs_dropout_prob"});
  return share != nullptr && share->is_number() && share->get<double>() > 0;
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
  decode.problem.head_dim = decode.problem.head_dim_v + rope_size_of(config);
  decode.problem.v_in_k = true;
  decode.prefill = false;
  return {prefill, decode};
}

}  // namespace

std::vector<Layer> decoder_geometry(const ConfigLayer& source) {
  constexpr const char* kNames[] = {"chunked attention", "full attention", "sliding window",
                                    "sparse attention", "heavily compressed attention"};
  Layer layer{.name = kNames[static_cast<int>(source.kind)],
              .count = source.count,
              .problem = {.kv = KvStorage::kPaged},
              .trains_with_dropout = has_dropout(source.config)};
  read_heads(source, layer);
  read_head_sizes(source, layer);
  read_masks(source, layer.problem);
  read_scores(source, layer);
  std::vector<Layer> layers =
      source.config.has({"kv_lora_rank"}) ? latent_layers(source.config, layer) : std::vector{layer};
  if (!source.is_sparse) return layers;
  if (const auto listed = listed_layer(source, layers.back())) return {*listed};
  for (Layer& one : layers) one.unsupported.emplace_back("its kind of sparse attention is unknown");
  return layers;
}

Layer vision_geometry(const Section& config) {
  const int heads = heads_of(config), head_dim = head_dim_of(config, heads);
  return {.name = "vision",
          .count = depth_of(config),
          .heads_q = heads,
          .heads_kv = kv_heads_of(config, heads),
          .problem = {.head_dim = head_dim, .head_dim_v = head_dim},
          .decode = false,
          .trains_with_dropout = has_dropout(config)};
}

}  // namespace attune::inline model_config
