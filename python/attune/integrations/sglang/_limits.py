"""What the back end refuses at start-up."""

import torch
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.mem_cache.memory_pool import KVCache, MHATokenToKVPool, MLATokenToKVPool
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec

_SPECULATION = ("NONE", "EAGLE", "EAGLE3", "STANDALONE", "NGRAM")
_FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)


def refuse(cases: dict[str, object]) -> None:
    if found := [what for what, applies in cases.items() if applies]:
        raise NotImplementedError(
            f"attune cannot serve {', or '.join(found)}. Choose another --attention-backend."
        )


def check_settings(runner: ModelRunner) -> None:
    parallel, spec, algorithm = get_parallel(), get_spec(), runner.spec_algorithm.name
    shards_keys = parallel.attn_dcp_size > 1
    refuse(
        {
            f"a model in {runner.dtype}": runner.dtype not in (torch.bfloat16, torch.float16),
            f"a cache in {runner.kv_cache_dtype}": runner.kv_cache_dtype not in (runner.dtype, *_FP8),
            "an encoder-decoder model": runner.model_config.is_encoder_decoder,
            # The model gives its mask to Triton's back end alone, and to any other it says nothing.
            "Gemma 3's images, whose tokens see each other": runner.model_config.is_multimodal
            and runner.model_config.hf_config.model_type == "gemma3",
            "a diffusion language model": get_exec().dllm.dllm_algorithm,
            "--enable-unified-memory": runner.runner_ids.is_translating,
            "--enable-two-batch-overlap": get_exec().overlap.enable_two_batch_overlap,
            "prefill context parallelism": parallel.attn_cp_size > 1,
            "--dcp-size for a model without MLA": shards_keys and not runner.use_mla_backend,
            "--dcp-size with speculation": shards_keys and algorithm != "NONE",
            # SGLang leaves this scale to the back end once it hands over Q in two parts.
            "--dcp-size for a model with llama_4_scaling": shards_keys
            and getattr(runner.model_config.hf_text_config, "llama_4_scaling", None),
            f"--speculative-algorithm {algorithm}": algorithm not in _SPECULATION,
            "--enable-multi-layer-eagle": spec.enable_multi_layer_eagle,
            "--speculative-draft-window-size": spec.speculative_draft_window_size,
        }
    )


def check_layer(layer: RadixAttention, pool: KVCache, dtype: torch.dtype) -> None:
    # The subclasses hold block scales, or the indexes of sparse attention.
    refuse({f"a {type(pool).__name__}": type(pool) not in (MHATokenToKVPool, MLATokenToKVPool)})
    is_mha = type(pool) is MHATokenToKVPool
    refuse(
        {
            "a cache with block scales": is_mha and pool.is_quantized_kv_cache,
            "a shuffled cache layout": is_mha and pool.kv_cache_layout not in ("nhd", "hnd"),
            # A page table's unwritten entries may name any page of the pool, so all must be mapped.
            "SGLANG_ENABLE_POST_CAPTURE_KV_SIZING": pool.post_capture_active,
            "cross-attention": layer.is_cross_attention,
            "Grok's attention temperature": layer.xai_temperature_len > 0,
            f"capping scores by {layer.logit_capping_method}": layer.logit_capping_method != "tanh",
            f"the position encoding {layer.pos_encoding_mode}": layer.pos_encoding_mode != "NONE",
            "a window that is anchored at a block's start": layer.window_anchor_at_start,
            f"queries in {layer.rope_output_dtype}": layer.rope_output_dtype not in (None, dtype),
            f"attention outputs in {layer.out_dtype}": layer.out_dtype not in (None, dtype),
        }
    )
