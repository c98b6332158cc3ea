"""MLA over the cache of latents, with the projections absorbed into the queries and the output."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.attention.mla_attention import (
    MLAAttention,
    MLACommonDecodeMetadata,
    MLACommonImpl,
    MLACommonMetadata,
    MLACommonMetadataBuilder,
    QueryLenSupport,
)
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.attention.backends.mla.prefill.registry import MLAPrefillBackendEnum
from vllm.v1.kv_cache_interface import AttentionSpec

import attune
from attune import Options
from attune._geometry import new_lse
from attune.integrations._startup import Example
from attune.integrations.vllm._metadata import AttuneMetadata
from attune.integrations.vllm._steps import FP8_CACHES, is_invariant, start_up, step_plans, typed

# vLLM expands the latents for a request with more queries than this, and calls the prefill back end. With
# DeepSeek's sizes that takes fewer operations from about 170 queries on.
_MOST_ABSORBED_QUERIES = 128


@dataclass
class _DecodeMetadata(MLACommonDecodeMetadata):
    step: AttuneMetadata


class AttuneMLAImpl(MLACommonImpl):
    can_return_lse_for_decode = True
    supports_dcp = True
    supports_pcp = False

    def __init__(self, **layer: Any) -> None:
        super().__init__(**layer)
        self.supports_quant_query_input = False
        # vLLM reads this next, to choose the layer's prefill back end. So the user needs no second flag.
        attention = get_current_vllm_config().attention_config
        attention.mla_prefill_backend = attention.mla_prefill_backend or MLAPrefillBackendEnum["ATTUNE"]

    def _keys_and_values(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """From [pages, page size, the latent and then the rotary channels]."""
        k = typed(cache, self.kv_cache_dtype).unsqueeze(2)
        return k, k[..., : self.kv_lora_rank]

    def _scores(self, layer: MLAAttention) -> Options:
        descale = layer._k_scale if self.kv_cache_dtype in FP8_CACHES else None
        return {"scale": self.scale, "k_descale": descale, "v_descale": descale}

    def example(self, layer: MLAAttention, spec: AttentionSpec, step: AttuneMetadata) -> Example:
        device = step.seq_lens.device
        heads = self.num_heads * self.dcp_world_size
        q = torch.empty(1, heads, self.head_size, dtype=layer.act_dtype, device=device)
        cache = torch.empty(1, spec.block_size, self.head_size, dtype=spec.dtype, device=device)
        return Example(q, *self._keys_and_values(cache), step.over_cache() | self._scores(layer))

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if kv_cache.numel() > 0:
            k, _ = self._keys_and_values(kv_cache)
            new = torch.cat((kv_c_normed.unsqueeze(1), k_pe), -1)
            descale = k_scale if kv_cache_dtype in FP8_CACHES else None
            attune.append(k, None, new, None, slot_mapping.flatten(), k_descale=descale)

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: MLACommonMetadata,
        layer: MLAAttention,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns [tokens, heads, latent], and for decode context parallelism the LSE as [tokens, heads]."""
        q = torch.cat(q, -1) if isinstance(q, tuple) else q
        k, v = self._keys_and_values(kv_c_and_k_pe_cache)
        plans, step, scores = step_plans(), attn_metadata.decode.step, self._scores(layer)
        if step not in plans:
            plans[step] = attune.Plan(q, k, v, **step.over_cache() | scores)
        lse = new_lse(q) if self.need_to_return_lse_for_decode else None
        return plans[step](q, k, v, None, lse, **scores), None if lse is None else lse.T.contiguous()


class AttuneMLAMetadataBuilder(MLACommonMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    query_len_support = QueryLenSupport.VARLEN
    supports_non_causal_multi_token_decode = True
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        # The expanded form gives other bits, which also depend on where the scheduler cuts a prompt.
        every_request = vllm_config.scheduler_config.max_num_batched_tokens
        self.reorder_batch_threshold = every_request if is_invariant() else _MOST_ABSORBED_QUERIES
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        examples = [
            layer.impl.example(layer, kv_cache_spec, AttuneMetadata.example(device, causal))
            for layer in layers
            for causal in ((True, False) if self.non_causal_multi_token_decode else (True,))
        ]
        (self._recorder,) = start_up(vllm_config, examples)

    def _build_decode(
        self,
        block_table_tensor: Tensor,
        seq_lens_device: Tensor,
        max_seq_len: int,
        query_start_loc_cpu: Tensor,
        query_start_loc_device: Tensor,
        num_decode_tokens: int,
        max_query_len: int,
        dcp_tot_seq_lens_device: Tensor | None,
    ) -> _DecodeMetadata:
        # max_query_len counts the expanded requests too, and would cost plain decodes their kernel.
        longest = int(query_start_loc_cpu.diff().max())
        step = AttuneMetadata(
            query_start_loc_device, longest, seq_lens_device, max_seq_len, block_table_tensor
        )
        return _DecodeMetadata(block_table_tensor, seq_lens_device, dcp_tot_seq_lens_device, step)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> MLACommonMetadata:
        metadata = super().build(common_prefix_len, common_attn_metadata, fast_build)
        if metadata.decode is not None:
            metadata.decode.step.causal = metadata.causal
            self._recorder.add(common_attn_metadata, metadata.decode.step, self.dcp_world_size)
        return metadata

    def update_draft_decode_metadata(self, metadata: MLACommonMetadata) -> None:
        """There is nothing to do: each forward pass plans from the lengths that are then on the device."""
