"""Every layer but MLA's. One call serves a whole step: its decodes, its prompts and its drafts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, cast

import torch
from torch import Tensor
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.distributed import get_dcp_group
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.attention.prefill_prefix_lm_attention import PrefillPrefixLMAttention
from vllm.v1.attention.backend import (
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    AttentionType,
    CommonAttentionMetadata,
)
from vllm.v1.attention.backends.utils import get_dcp_local_seq_lens
from vllm.v1.attention.ops.dcp import cp_lse_ag_out_rs, dcp_a2a_lse_reduce
from vllm.v1.kv_cache_interface import AttentionSpec

import attune
from attune import Options
from attune._geometry import new_lse
from attune.integrations._startup import Example
from attune.integrations.vllm._metadata import AttuneMetadata
from attune.integrations.vllm._steps import FP8_CACHES, start_up, step_plans, typed


class _Descales(TypedDict, total=False):
    k_descale: Tensor | None
    v_descale: Tensor | None


class AttuneImpl(AttentionImpl):
    can_return_lse_for_decode = True
    supports_dcp = True

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = AttentionType.DECODER,
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
        **others: Any,
    ) -> None:
        if others:
            raise NotImplementedError(f"attune: this model's attention needs {' and '.join(others)}")
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale = float(scale)
        self.kv_cache_dtype = kv_cache_dtype
        self.has_cache = attn_type not in (AttentionType.ENCODER, AttentionType.ENCODER_ONLY)
        self._window = None if sliding_window is None else sliding_window - 1
        slopes = None if alibi_slopes is None else torch.tensor(alibi_slopes, dtype=torch.float32)
        self._scores: Options = {"scale": self.scale, "softcap": logits_soft_cap, "alibi_slopes": slopes}
        # The model's own parameter and not a float32 copy, which an update of the weights would miss.
        self.sinks = sinks
        # Layers with the same metadata have the same sizes and types, and differ at most in these.
        self._kind = (self._window, bool(logits_soft_cap), slopes is None, sinks is None)

        self.is_sharded = self.has_cache and self.dcp_world_size > 1
        if self.is_sharded:
            # A rank's keys are not consecutive, and the step's own are read from the layer's inputs.
            for feature, present in (
                ("a sliding window", sliding_window is not None),
                ("ALiBi", slopes is not None),
                ("cross-attention", attn_type == AttentionType.ENCODER_DECODER),
                ("a cache that layers share", kv_sharing_target_layer_name is not None),
            ):
                if present:
                    raise NotImplementedError(f"attune: decode context parallelism cannot have {feature}")
            parallel = get_current_vllm_config().parallel_config
            self._interleave = parallel.cp_kv_cache_interleave_size
            self._join_ranks = dcp_a2a_lse_reduce if parallel.dcp_comm_backend == "a2a" else cp_lse_ag_out_rs

    def _halves(self, kv_cache: Tensor) -> tuple[Tensor, Tensor]:
        """From [pages, heads, page size, K's channels and then V's], in any of vLLM's layouts."""
        pages = typed(kv_cache, self.kv_cache_dtype).transpose(1, 2)
        k, v = pages.split_with_sizes((self.head_size, pages.shape[3] - self.head_size), 3)
        return k, v

    def _descales(self, layer: Attention) -> _Descales:
        if self.kv_cache_dtype not in FP8_CACHES:
            return {}
        return {"k_descale": layer._k_scale, "v_descale": layer._v_scale}

    def _with_window(self, sequences: Options) -> Options:
        right = None if sequences["causal"] else self._window
        return {**sequences, "window_left": self._window, "window_right": right}

    def _rank_share(self, step: AttuneMetadata) -> Options:
        """This rank's keys from earlier steps, all of which every query sees."""
        earlier = step.seq_lens - step.query_start_loc.diff()
        lengths = get_dcp_local_seq_lens(earlier, self.dcp_world_size, self.dcp_rank, self._interleave)
        longest = step.max_seq_len // self.dcp_world_size + self._interleave
        return replace(step, seq_lens=lengths, max_seq_len=longest, causal=False).over_cache()

    def examples(self, layer: Attention, page_size: int, step: AttuneMetadata) -> list[Example]:
        """The calls that `forward` makes, of which the first does most of the work."""

        def empty(*shape: int, dtype: torch.dtype = layer.dtype) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=step.seq_lens.device)

        heads, size, size_v = self.num_kv_heads, self.head_size, layer.head_size_v
        q = empty(1, self.num_heads, size)
        scores: Options = {**self._scores, "sinks": self.sinks}
        own_tokens = Example(
            q,
            empty(1, heads, size),
            empty(1, heads, size_v),
            self._with_window(step.over_own_tokens()) | scores,
        )
        if not self.has_cache:
            return [own_tokens]
        k, v = self._halves(empty(1, heads, page_size, size + size_v, dtype=layer.kv_cache_torch_dtype))
        descales = cast(Options, self._descales(layer))
        if not self.is_sharded:
            return [Example(q, k, v, self._with_window(step.over_cache()) | scores | descales)]
        all_heads = q.repeat(1, self.dcp_world_size, 1)
        share = self._rank_share(step) | self._scores | descales
        return [Example(all_heads, k, v, share), own_tokens]

    def do_kv_cache_update(
        self, layer: Attention, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.has_cache and kv_cache.numel() > 0:
            attune.append(*self._halves(kv_cache), key, value, slot_mapping, **self._descales(layer))

    def _attend(
        self,
        step: AttuneMetadata,
        sequences: Callable[[AttuneMetadata], Options],
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor | None,
        lse: Tensor | None = None,
        **layer_options: Any,
    ) -> Tensor:
        layer_options |= self._scores
        plans, kind = step_plans(), (step, self._kind, q.shape, k.dim())
        if kind not in plans:
            plans[kind] = attune.Plan(q, k, v, **self._with_window(sequences(step)), **layer_options)
        return plans[kind](q, k, v, out, lse, **layer_options)

    def forward(
        self,
        layer: Attention,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: AttuneMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        """vLLM gives the two scales only to a back end that declares a quantized output."""
        step = attn_metadata
        if step is None:
            # vLLM is measuring its memory.
            return output.zero_()
        if not self.has_cache:
            own_tokens = AttuneMetadata.over_own_tokens
            return self._attend(step, own_tokens, query, key, value, output, sinks=self.sinks)
        k, v = self._halves(kv_cache)
        descales = self._descales(layer)
        if not self.is_sharded:
            cache = AttuneMetadata.over_cache
            return self._attend(step, cache, query, k, v, output, sinks=self.sinks, **descales)

        # Decode context parallelism. Every rank attends to its share of the earlier keys with the heads of
        # all the ranks, and gets back its own heads over all those keys. The sinks count in the other part.
        ranks = get_dcp_group()
        all_heads = ranks.all_gather(query.contiguous(), dim=1)
        share_lse, own_lse = new_lse(all_heads), new_lse(query)
        share = self._attend(step, self._rank_share, all_heads, k, v, None, share_lse, **descales)
        earlier, earlier_lse = self._join_ranks(share, share_lse.T, ranks, return_lse=True)
        self._attend(
            step, AttuneMetadata.over_own_tokens, query, key, value, output, own_lse, sinks=self.sinks
        )
        return output.copy_(attune.merge(earlier, earlier_lse.T.contiguous(), output, own_lse)[0])


def _causal_flags(layer: Attention, config: VllmConfig) -> tuple[bool, ...]:
    """What the steps of this layer may give as `causal`."""
    if layer.attn_type != AttentionType.DECODER or isinstance(layer, PrefillPrefixLMAttention):
        return (False,)
    return (True, False) if config.attention_config.use_non_causal else (True,)


class AttuneMetadataBuilder(AttentionMetadataBuilder):
    """vLLM makes one at start-up for each group of like layers, once it has chosen their page size."""

    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        layers = [vllm_config.compilation_config.static_forward_context[name] for name in layer_names]
        calls = [
            layer.impl.examples(layer, kv_cache_spec.block_size, AttuneMetadata.example(device, causal))
            for layer in layers
            for causal in _causal_flags(layer, vllm_config)
        ]
        self._ranks = layers[0].impl.dcp_world_size if layers[0].impl.is_sharded else 1
        self._recorder, *_ = start_up(vllm_config, *zip(*calls, strict=True))

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> AttuneMetadata:
        step = common_attn_metadata
        if isinstance(step.causal, Tensor):
            raise NotImplementedError("attune: a step cannot mix causal and bidirectional requests")
        metadata = AttuneMetadata(
            step.query_start_loc[: step.num_reqs + 1],
            step.max_query_len,
            step.seq_lens[: step.num_reqs],
            step.max_seq_len,
            step.block_table_tensor[: step.num_reqs],
            step.causal,
            step.slot_mapping,
            step.num_actual_tokens,
        )
        self._recorder.add(step, metadata, self._ranks)
        return metadata

    def update_draft_decode_metadata(self, metadata: AttuneMetadata) -> None:
        """There is nothing to do: each forward pass plans from the lengths that are then on the device."""
