"""Tells SGLang's MLA models which form of attention to ask for."""

from typing import Any

from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.model_executor.runner_backend_utils.breakable_cuda_graph import is_in_breakable_cuda_graph
from sglang.srt.model_executor.runner_utils.prefill_graph import is_in_full_prefill_graph
from sglang.srt.runtime_context import get_parallel
from sglang.srt.utils.aiter import use_aiter

from attune._settings import settings


def may_expand() -> bool:
    """The two forms round differently, and not every platform's expanded one can write a sharded cache."""
    return not settings.invariant and get_parallel().attn_dcp_size == 1


def _is_cheaper_expanded(attention: Any, batch: ForwardBatch) -> bool:
    """Expanding costs multiplications for each cached key, and saves some for each score."""
    latent, dims = attention.kv_lora_rank, attention.qk_nope_head_dim + attention.v_head_dim
    lengths = list(zip(batch.extend_seq_lens_cpu, batch.extend_prefix_lens_cpu, strict=True))
    cached = sum(prefix for _, prefix in lengths)
    scores = sum(queries * (prefix + queries // 2) for queries, prefix in lengths)
    fits = cached + sum(batch.extend_seq_lens_cpu) <= batch.get_max_chunk_capacity()
    return cached == 0 or bool(fits and cached * latent * dims < scores * (2 * latent - dims))


def serve_mla_models() -> None:
    # These import much of the DeepSeek model, which other models need not wait for.
    from sglang.srt.models.deepseek_common import utils
    from sglang.srt.models.deepseek_common.attention_backend_handler import AttentionBackendRegistry
    from sglang.srt.models.deepseek_common.attention_forward_methods.forward_methods import AttnForwardMethod

    def choose(attention: Any, batch: ForwardBatch) -> AttnForwardMethod:
        # A graph replays the form that it was captured with.
        is_fixed = not may_expand() or is_in_breakable_cuda_graph() or is_in_full_prefill_graph()
        is_prompt = batch.forward_mode.is_extend_without_speculative()
        if is_prompt and not is_fixed and _is_cheaper_expanded(attention, batch):
            return AttnForwardMethod.MHA_ONE_SHOT
        return AttnForwardMethod.MLA

    AttentionBackendRegistry.register("attune", choose)
    # The back ends in this list get Q and K in two parts, and only they are asked for an LSE. With AITER on,
    # every back end is asked, and those in the list may get parts that have no rotary embedding yet.
    if get_parallel().attn_dcp_size > 1 and not use_aiter():
        utils.FORWARD_ABSORB_CORE_ATTENTION_BACKENDS.append("attune")
