// What a model's class in Transformers takes for a key that its config leaves out.
#pragma once

#include <algorithm>
#include <string_view>

namespace attune::inline model_config {

// Values of model_type, with spaces between them. One that ends with '*' stands for all that begin so.
struct Families {
  std::string_view names;

  bool has(std::string_view model_type) const {
    for (std::string_view rest = names; !rest.empty();) {
      const std::string_view name = rest.substr(0, rest.find(' '));
      if (name.ends_with('*') ? model_type.starts_with(name.substr(0, name.size() - 1)) : model_type == name)
        return true;
      rest.remove_prefix(std::min(name.size() + 1, rest.size()));
    }
    return false;
  }
};

struct ClassDefault {
  const char* key;
  int value;  // 1 for a flag that is on.
  Families families;
};

// Section reads these as if the config gave them.
inline constexpr ClassDefault kClassDefaults[] = {
    {"multi_query", 1, {"falcon gpt_bigcode"}},
    {"num_key_value_heads", 8, {"jamba ministral ministral3 mistral mixtral"}},
    {"swa_num_key_value_heads", 16, {"inkling_text"}},
    {"head_dim", 128, {"qwen3 qwen3_vl qwen3_vl_text"}},
    {"head_dim", 256, {"gemma* qwen3_5* qwen3_next"}},
    {"v_head_dim", 128, {"mimo_v2_flash"}},
    {"sliding_window", 4096, {"ministral mistral qwen2 qwen2_moe qwen3 qwen3_moe"}},
    {"sliding_window", 3000, {"moshi"}},
    {"sliding_window", 128, {"deepseek_v4"}},
    {"index_topk", 512, {"deepseek_v4"}},
    {"index_topk", 2048, {"deepseek_v32 glm5_next* glm_moe_dsa"}},
    {"index_kpool", 16, {"glm5_next*"}},
    {"index_block_size", 128, {"minimax_m3*"}},
    {"index_topk_blocks", 16, {"minimax_m3*"}},
    {"max_window_layers", 28, {"qwen2 qwen2_5_omni* qwen2_moe qwen3"}},
    {"max_window_layers", 62, {"dots1"}},
    {"max_window_layers", 80, {"qwen2_5_vl* qwen2_vl*"}},
    {"attn_logit_softcapping", 50, {"gemma2 vaultgemma"}},
    {"full_attention_interval", 4, {"glm5_next* qwen3_5* qwen3_next"}},
    {"attn_layer_period", 8, {"jamba"}},
    {"attn_layer_period", 6, {"zamba"}},
    {"attn_layer_offset", 4, {"jamba zamba"}}};

// For other defaults there is only a note, from missing_keys.

// Most classes have a number of KV heads of their own. These have as many as query heads.
inline constexpr Families kUngroupedFamilies{
    "baichuan biogpt bloom codegen cohere cohere2 ctrl falcon git gpt2 gpt_bigcode gpt_neo* gptj granite "
    "granitemoe* idefics llama modernbert-decoder mpt olmo* openai-gpt opt persimmon phi phi3 qwen xglm "
    "zamba2"};

// Their head size is not the hidden size over the heads.
inline constexpr Families kOwnHeadSizeFamilies{
    "afmoe beam cohere2_moe cosmos3* cpmant cwm deepseek_v4 diffusion_gemma* dory ernie4_5 flint glm glm4 "
    "gpt_oss helium hrm* hy_v3 inkling* internlm3 iquestcoder jetmoe kolibri* laguna lara* lfm3 llama4* "
    "mellum mimo_v2* minicpm5* minimax_m* ministral3 molmo2* molmo3* muse_* nemotron_h paddleocr* "
    "param2moe qwen4* sarvam_moe seed_oss solar_open step3p5 t5gemma* vaultgemma zaya"};

// They have a window or chunks, and their code may say which layers are local and which global.
inline constexpr Families kLocalFamilies{
    "afmoe beam cohere2* cohere_compass* cwm diffusion_gemma* dory ergo exaone4* exaone_moe flint gemma2 "
    "gemma3* gemma4* gpt_neo gpt_oss granite_swa granitemoe_swa inkling* kolibri* laguna lara* lfm3 "
    "llama4* mellum mimo_v2* modernbert-decoder muse_* olmo3 recurrent_gemma smollm3 t5gemma* "
    "unlimited_ocr* vaultgemma"};

// Some of their layers are recurrent or sparse.
inline constexpr Families kHybridFamilies{
    "axk2 bailing_hybrid dots3* granitemoehybrid hy_v4* kimi_linear minimax nemotron_h olmo_hybrid qwen4* "
    "recurrent_gemma zamba2"};

}  // namespace attune::inline model_config
