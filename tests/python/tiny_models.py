"""A tiny random model of any Transformers type that takes tokens, made by shrinking its default config."""

import copy
import inspect

import torch
import transformers
from transformers.models.auto import modeling_auto

_VOCABULARY, _LAYERS, _WINDOW = 128, 2, 6
_HEADS, _HEAD_DIM = 2, 32
_WIDTH = _HEADS * _HEAD_DIM
_MOST_PARAMETERS = 100_000_000

# One geometry for all, so that few kernels are generated. Each size is followed by its names in the configs.
_SIZES = [
    (_WIDTH, "hidden_size d_model n_embd dim embed_dim emb_dim embedding_size embedding_dim"),
    (_WIDTH, "intermediate_size d_ff d_inner n_inner ffn_dim ffn_hidden_size dff"),
    (_WIDTH, "hidden_dim moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size"),
    (_WIDTH, "moe_shared_expert_intermediate_size intermediate_size_mlp dense_intermediate_size lru_width"),
    (_WIDTH, "expert_ffn_hidden_size projection_dim out_hidden_size pooler_hidden_size text_hidden_size"),
    (_WIDTH, "hidden_size_global word_embed_proj_dim encoder_ffn_dim decoder_ffn_dim"),
    (_WIDTH, "cross_attention_hidden_size encoder_hidden_size mamba_d_ssm mamba_d_head mamba_head_dim"),
    (_HEADS, "num_attention_heads n_head n_heads num_heads attention_heads num_key_value_heads num_kv_heads"),
    (_HEADS, "encoder_attention_heads decoder_attention_heads num_global_key_value_heads num_query_groups"),
    (_HEADS, "swa_num_attention_heads swa_num_key_value_heads num_attention_heads_per_layer index_n_heads"),
    (_HEADS, "linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads"),
    (_HEAD_DIM, "head_dim d_kv d_head kv_channels v_head_dim qk_head_dim global_head_dim swa_head_dim"),
    (_HEAD_DIM, "q_lora_rank kv_lora_rank o_lora_rank index_head_dim hidden_size_per_layer_input"),
    (_HEAD_DIM, "linear_key_head_dim linear_value_head_dim linear_head_dim"),
    (_HEAD_DIM // 2, "qk_rope_head_dim qk_nope_head_dim rotary_dim"),
    (16, "mamba_d_state ssm_state_size state_size mamba_chunk_size chunk_size"),
    # Every token takes every expert, so that a rounding error cannot change its route.
    (2, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    (2, "num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts"),
    (1, "n_group num_expert_group topk_group n_groups mamba_n_groups first_k_dense_replace o_groups"),
    (0, "num_kv_shared_layers num_nextn_predict_layers"),
    (_LAYERS, "num_hidden_layers n_layer n_layers num_layers depth"),
    (_LAYERS, "encoder_layers decoder_layers num_encoder_layers num_decoder_layers"),
    (_WINDOW, "sliding_window attention_chunk_size attention_window_size sliding_window_size"),
    (2 * _WINDOW, "local_attention"),
    (_VOCABULARY, "vocab_size vocab_size_per_layer_input src_vocab_size tgt_vocab_size decoder_vocab_size"),
]
_SIZE_OF = {name: size for size, names in _SIZES for name in names.split()}
# Some default configs leave these None, and cannot be built so.
_REQUIRED = {"head_dim", "num_key_value_heads", "vocab_size", "n_routed_experts", "num_experts_per_tok"}

# What the rules above get wrong, by the config's own `model_type`.
_EXCEPTIONS = {
    "bamba": {"attn_layer_indices": [1]},
    "blip-2": {"image_token_index": 1},
    "blt": {"encoder_hash_byte_group_vocab": _VOCABULARY, "use_cache": False},
    "chameleon": {"vocabulary_map": {"<image>": 1}},
    "codegen": {"n_head": 4},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 4, 8]}
        }
    },
    "dbrx": {"attn_config": {"kv_n_heads": _HEADS, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
    "diffusion_gemma_text": {"num_experts": 2, "top_k_experts": 2, "moe_intermediate_size": _WIDTH},
    "dory": {"num_hidden_layers": 3, "n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1}
    | {"layer_types": None},
    "dots1": {"n_shared_experts": 1},
    "dots3_note_vision_encoder": {"adapter_in_dim": _WIDTH, "adapter_out_dim": _WIDTH},
    "dots3_note_audio_encoder": {"adapter_input_size": _WIDTH, "adapter_out_dim": _WIDTH},
    "emu3": {"vocabulary_map": {"<image>": 1, "<|extra_200|>": 2}},
    "emu3_vqgan": {"base_channels": 32},
    "esm": {"pad_token_id": 0},
    "falcon_h1": {"mamba_d_head": _HEAD_DIM},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hrm_text": {"num_layers_per_stack": None},
    "instructblip": {"image_token_index": 1},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kolibri1_1": {"index_layers": None, "kv_source_layers": None, "index_num_heads": 1},
    "layoutlmv3": {"coordinate_size": 8, "shape_size": 16},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "lilt": {"hidden_size": 96},
    "luke": {"entity_vocab_size": _VOCABULARY},
    "mamba2": {"head_dim": _WIDTH},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "molmo2_adapter": {"vision_feature_layer": [0, 1]},
    "molmo3_adapter": {"vision_feature_layer": [0, 1]},
    "perceiver": {"d_latents": _WIDTH, "num_self_attends_per_block": _LAYERS},
    "qwen2_5_omni_thinker": {"vision_start_token_id": 1},
    "qwen3_omni_moe_thinker": {"vision_start_token_id": 1},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": [_WIDTH // 2] * 2},
    "rwkv": {"attention_hidden_size": _WIDTH},
    "step3p5": {"sliding_window": _WINDOW},
    # Random weights would make it speak for minutes.
    "vits": {"speaking_rate": 1e9},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]}
    | {"attention_hidden_size": 2 * _WIDTH, "attention_head_dim": _WIDTH},
    "zamba2": {"n_mamba_heads": _HEADS, "mamba_headdim": _WIDTH, "hybrid_layer_ids": [1]}
    | {"attention_hidden_size": 2 * _WIDTH, "attention_head_dim": _WIDTH},
    "zaya": {"num_experts_per_tok": 1},
}

# A type's first class among these is the one that is built.
_CLASS_NAMES = (
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_MAPPING_NAMES,
)


def all_types():
    return sorted({kind for names in _CLASS_NAMES for kind in names})


def _model_class(kind):
    name = next(names[kind] for names in _CLASS_NAMES if kind in names)
    return getattr(transformers, name if isinstance(name, str) else name[0])


def takes_tokens(kind):
    """True also if the class cannot be imported, so that the type is counted as not built."""
    try:
        return "input_ids" in inspect.signature(_model_class(kind).forward).parameters
    except (AttributeError, ImportError):
        return True


def _shrunk_value(name, value, layer_counts):
    if isinstance(value, transformers.PreTrainedConfig):
        return _shrunk(value)
    if name in _SIZE_OF and ((type(value) is int and value > 0) or (value is None and name in _REQUIRED)):
        return _SIZE_OF[name]
    if type(value) is int and name.endswith(("_token_id", "_token_index")) and value >= _VOCABULARY:
        return 0 if name == "pad_token_id" else _VOCABULARY - 1 - value % 16
    if isinstance(value, list | tuple) and len(value) in layer_counts:
        # One layer of each of two kinds, if there are two.
        other = next((item for item in value if item != value[0]), value[0])
        return [_shrunk_value(name, item, ()) for item in (value[0], other)]
    return value


def _shrunk(config):
    fields = {
        name: value for name, value in vars(config).items() if not name.startswith(("_", "ignore_keys"))
    }
    layer_counts = [value for name, value in fields.items() if "layer" in name and name in _SIZE_OF]
    fields = {name: _shrunk_value(name, value, layer_counts) for name, value in fields.items()}
    if "qk_rope_head_dim" in fields and vars(config).get("head_dim") == config.qk_rope_head_dim:
        fields["head_dim"] = fields["qk_rope_head_dim"]
    rope = fields.get("rope_parameters") or {}
    if "rope_type" in rope and ("mrope_section" in rope or config.model_type.endswith("_text")):
        pairs = fields.get("qk_rope_head_dim", int(_HEAD_DIM * rope.get("partial_rotary_factor", 1))) // 2
        fields["rope_parameters"] = {**rope, "mrope_section": [pairs // 4, pairs // 4, pairs // 2]}
    return type(config)(**copy.deepcopy({**fields, **_EXCEPTIONS.get(config.model_type, {})}))


def tiny_model(kind, implementation="eager"):
    """In float32, with weights that are large enough for a wrong mask to show. They depend only on `kind`."""
    build = _model_class(kind)._from_config
    config = _shrunk(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        parameters = build(copy.deepcopy(config), attn_implementation="eager").num_parameters()
    if parameters > _MOST_PARAMETERS:
        raise ValueError(f"it still has {parameters} parameters")
    torch.manual_seed(0)
    model = build(config, attn_implementation=implementation, dtype=torch.float32)
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.data.normal_(0, parameter.shape[-1] ** -0.5)
        elif parameter.any():
            parameter.data.mul_(1 + 0.2 * torch.randn_like(parameter))
        else:
            parameter.data.normal_(0, 0.2)
    return model.eval()
