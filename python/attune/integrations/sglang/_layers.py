"""SGLang's attention layers and their caches, in attune's terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.kv.router import KVLayer
from sglang.srt.model_executor.model_runner import ModelRunner
from torch import Tensor

from attune import Options
from attune.integrations.sglang._limits import check_layer

# A layer is given its sinks only when it is called. The module around it holds them, by one of these names.
_SINKS = ("sinks", "attention_sink_bias", "softmax_offset")


class Kind(NamedTuple):
    """Layers of one kind share a step's plan."""

    pool: str  # Window layers may have a pool of their own, with other slots.
    heads: int
    kv_heads: int
    dim: int
    dim_v: int
    causal: bool
    window: int | None  # How many keys a query sees before its own, and unless it is causal, after.
    chunk: int | None
    has_softcap: bool
    # MLA's cache holds one latent row for a token. An absorbed layer reads it as both K and V. An expanded
    # layer is handed K and V, which the model has computed from it.
    absorbed: bool
    expanded: bool


@dataclass(frozen=True)
class Layer:
    kind: Kind
    scores: Options
    descales: dict[str, Tensor]  # For an fp8 cache.

    def values(self, sinks: Tensor | None) -> Options:
        """The options that may differ between layers which share a plan."""
        return cast(Options, {**self.scores, **self.descales, "sinks": sinks})


def describe(module: RadixAttention, runner: ModelRunner) -> Layer:
    stored = runner.token_to_kv_pool.layer_router.layer(module.layer_id)
    check_layer(module, stored.view, runner.dtype)
    keys = stored.key()
    is_mla = runner.use_mla_backend
    absorbed = is_mla and (module.tp_k_head_num, module.qk_head_dim) == keys.shape[1:]
    window = module.sliding_window_size
    kind = Kind(
        pool=stored.route.sub_pool,
        heads=module.tp_q_head_num,
        kv_heads=module.tp_k_head_num,
        dim=module.qk_head_dim,
        dim_v=module.v_head_dim,
        causal=module.attn_type == AttentionType.DECODER,
        window=None if window is None or window < 0 else window,
        chunk=runner.model_config.attention_chunk_size if module.use_irope else None,
        has_softcap=bool(module.logit_cap),
        absorbed=absorbed,
        expanded=is_mla and not absorbed,
    )
    descales = {}
    # MLA models also write their cache themselves, and do so without scales.
    if keys.element_size() == 1 and not is_mla:
        for name, scale in ("k_descale", module.k_scale), ("v_descale", module.v_scale):
            # A checkpoint's scale is not copied, so that new weights change it.
            scale = 1.0 if scale is None else scale
            descales[name] = torch.as_tensor(scale, dtype=torch.float32, device=keys.device).detach()
    return Layer(kind, {"scale": module.scaling, "softcap": module.logit_cap or None}, descales)


def attention_modules(runner: ModelRunner) -> Iterator[tuple[RadixAttention, Tensor | None]]:
    """Each with its sinks. A hybrid model's linear attention layers have no cache, and are left out."""
    cached = set(runner.token_to_kv_pool.layer_router.layer_ids())
    for parent in runner.model.modules():
        for module in parent.children():
            if isinstance(module, RadixAttention) and module.layer_id in cached:
                held = (getattr(parent, name, None) for name in _SINKS)
                yield module, next((sinks for sinks in held if isinstance(sinks, Tensor)), None)


def pages_of(stored: KVLayer, kind: Kind, page_size: int) -> tuple[Tensor, Tensor]:
    """K and V, as [pages, page size, heads, dim]."""

    def paged(cache: Tensor) -> Tensor:
        # SGLang has either [pages, heads, page size, dim] or [slots, heads, dim].
        return cache.transpose(1, 2) if cache.dim() == 4 else cache.view(-1, page_size, *cache.shape[1:])

    k = paged(stored.key())
    return k, k[..., : kind.dim_v] if kind.absorbed else paged(stored.value())
