"""The models that the engines' tests serve. None has experts, for which an engine needs its own kernels."""

import torch
import transformers

PRETRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 256
WINDOW = 12

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "max_position_embeddings": 4096,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "tie_word_embeddings": False,
}
_HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
# Each is a Transformers model type, and its config.
TINY = {
    "plain": ("llama", {**_HEADS, "head_dim": 64}),
    "window_and_sinks": (
        "granite_swa",
        {
            **_HEADS,
            "hidden_size": 256,
            "attention_multiplier": 64**-0.5,
            "sliding_window": WINDOW,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ),
    # DeepSeek-V3's head sizes.
    "mla": (
        "deepseek_v3",
        {
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "q_lora_rank": 64,
            "kv_lora_rank": 512,
            "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64,
            "v_head_dim": 128,
            "first_k_dense_replace": 2,
        },
    ),
}
TINY["sparse_mla"] = ("deepseek_v32", {**TINY["mla"][1], "index_topk": 128, "index_n_heads": 2})


def save_tiny(name, folder, **changes):
    """Writes `TINY[name]` in bf16 with no tokenizer, and returns the folder as a string.

    The weights are random, the same each time, and large enough for a wrong mask or a lost sink to show.
    """
    kind, fields = TINY[name]
    config = transformers.AutoConfig.for_model(kind, **{**_COMMON, **fields, **changes})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for parameter_name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.data.normal_(0, parameter.shape[-1] ** -0.5)
        elif parameter_name.endswith("sinks"):
            parameter.data.normal_(2, 1)
    model.to(torch.bfloat16).save_pretrained(folder)
    return str(folder)


def random_prompts(*lengths, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(1, VOCABULARY, (length,), generator=generator).tolist() for length in lengths]
