"""DeepSeek V3.2's attention: absorbed MLA over the tokens that vLLM's indexer has chosen for each query."""

from typing import Any

import torch
from torch import Tensor
from vllm.config import VllmConfig
from vllm.model_executor.layers.attention.mla_attention import MLAAttention
from vllm.model_executor.layers.attention.sparse_mla_attention import (
    SharedTopkIndicesBuffer,
    SparseMLACommonMetadata,
    SparseMLACommonMetadataBuilder,
)
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata
from vllm.v1.attention.backends.mla.sparse_utils import triton_convert_req_index_to_global_index
from vllm.v1.kv_cache_interface import AttentionSpec

import attune
from attune import Options
from attune.integrations._startup import Example
from attune.integrations.vllm._mla import AttuneMLAImpl
from attune.integrations.vllm._steps import start_up

RECORD_CACHE = "fp8_ds_mla"
_GROUP_CHANNELS = 128
_LEAST_SCALE = 1e-4


def _records(latents: Tensor, rotary: Tensor) -> Tensor:
    """The bytes of V3.2's record for each token. As in vLLM's own kernels, the scales are powers of two."""
    dtype = current_platform.fp8_dtype()
    groups = latents.float().unflatten(-1, (-1, _GROUP_CHANNELS))
    scales = (groups.abs().amax(-1) / torch.finfo(dtype).max).clamp_min(_LEAST_SCALE).log2().ceil().exp2()
    parts = (groups / scales[..., None]).to(dtype).flatten(-2), scales, rotary
    return torch.cat([part.view(torch.uint8) for part in parts], -1)


class AttuneSparseMLAImpl(AttuneMLAImpl, SharedTopkIndicesBuffer):
    is_sparse = True
    # So vLLM gives prompts to forward_mqa too.
    supports_dense_mha_prefill = False
    supports_dcp = False

    def __init__(
        self, topk_indices_buffer: Tensor | None = None, index_group_builder: object = None, **layer: Any
    ) -> None:
        super().__init__(**layer)
        self.init_topk_indices_buffer(layer.get("indexer"), topk_indices_buffer)

    def record_logical_topk_ready(self) -> None:
        """The model calls this after its indexer, for back ends that read the result on another stream."""

    def _call(self, q: Tensor, cache: Tensor, slots: Tensor, layer: MLAAttention) -> Example:
        """Each token is a sequence of its own."""
        options: Options = {"token_lists": slots, **self._scores(layer)}
        if self.kv_cache_dtype == RECORD_CACHE:
            options["record"] = "v3.2"
            cache = cache.view(current_platform.fp8_dtype())
        return Example(q.unsqueeze(1), *self._keys_and_values(cache), options)

    def prepare_append(self, layer: MLAAttention, page: Tensor) -> None:
        """A plan with token lists cannot append, so this stores a token to load a kernel that can."""
        new = page.new_zeros(1, 1, self.head_size, dtype=layer.act_dtype)
        latents, rotary = new[:, 0, : self.kv_lora_rank], new[..., self.kv_lora_rank :]
        slots = page.new_zeros(1, dtype=torch.int64)
        self.do_kv_cache_update(latents, rotary, page, slots, self.kv_cache_dtype, layer._k_scale)

    def listed_example(self, layer: MLAAttention, page: Tensor) -> Example:
        q = page.new_empty(1, self.num_heads, self.head_size, dtype=layer.act_dtype)
        return self._call(q, page, page.new_empty(1, 1, dtype=torch.int32), layer)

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
        if kv_cache_dtype != RECORD_CACHE:
            super().do_kv_cache_update(kv_c_normed, k_pe, kv_cache, slot_mapping, kv_cache_dtype, k_scale)
        elif kv_cache.numel() > 0:
            # An append copies the bits of 16-bit rows, and skips the slots of padding.
            records = _records(kv_c_normed.unsqueeze(1), k_pe).view(torch.bfloat16)
            attune.append(
                kv_cache.view(torch.bfloat16).unsqueeze(2), None, records, None, slot_mapping.flatten()
            )

    def forward_mqa(
        self,
        q: Tensor | tuple[Tensor, Tensor],
        kv_c_and_k_pe_cache: Tensor,
        attn_metadata: SparseMLACommonMetadata,
        layer: MLAAttention,
    ) -> tuple[Tensor, None]:
        """Each layer has its own lists and lengths, so the layers share no Plan."""
        q = torch.cat(q, -1) if isinstance(q, tuple) else q
        positions = self.topk_indices_buffer[: len(q)]
        # This also moves each list's valid entries to its front.
        slots, lengths = triton_convert_req_index_to_global_index(
            attn_metadata.req_id_per_token[: len(q)],
            attn_metadata.block_table,
            positions,
            BLOCK_SIZE=kv_c_and_k_pe_cache.shape[1],
            NUM_TOPK_TOKENS=positions.shape[1],
            return_valid_counts=True,
        )
        queries, k, v, options = self._call(q, kv_c_and_k_pe_cache, slots, layer)
        return attune.attention(queries, k, v, **options | {"seqlens_k": lengths}).squeeze(1), None


class AttuneSparseMLAMetadataBuilder(SparseMLACommonMetadataBuilder):
    metadata_cls = SparseMLACommonMetadata
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self._init_reorder_batch_threshold(1, supports_spec_as_decode=True)
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        row_elements = kv_cache_spec.state_content_size_bytes // kv_cache_spec.dtype.itemsize
        page = torch.empty(
            1, kv_cache_spec.block_size, row_elements, dtype=kv_cache_spec.dtype, device=device
        )
        (self._recorder,) = start_up(
            vllm_config, [layer.impl.listed_example(layer, page) for layer in layers]
        )
        for layer in layers:
            layer.impl.prepare_append(layer, page)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> SparseMLACommonMetadata:
        self._recorder.add_listed(common_attn_metadata, self.topk_tokens)
        return super().build(common_prefix_len, common_attn_metadata, fast_build)
