"""The sizes of a call, read from its tensors and checked, since the C API sees only addresses."""

from typing import NamedTuple

import torch
from torch import Tensor

from attune import _runtime
from attune._options import Options

VECTOR_BYTES = 16
CHUNK_CHANNELS = 8
_LEAST_CHANNELS = 16


def require(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(f"attune: {message}")


def require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"attune: {name} must have the shape {list(shape)}, not {list(tensor.shape)}")


def require_dtype(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes:
        raise ValueError(f"attune: {name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")


def value_channels(k: Tensor, v: Tensor) -> int:
    """Vectorized pages are K [N, H, D / x, P, x], with V [N, H, P / x, Dv, x] or vLLM's [N, H, Dv, P]."""
    return v.shape[-2] if k.dim() == 5 else v.shape[-1]


def kernel_channels(channels: int) -> int:
    """The next head size that the kernels take."""
    return channels and max(channels + -channels % CHUNK_CHANNELS, _LEAST_CHANNELS)


def out_shape(q: Tensor, k: Tensor, v: Tensor) -> tuple[int, ...]:
    return *q.shape[:-1], value_channels(k, v)


def out_dtype(q: Tensor) -> torch.dtype:
    return torch.bfloat16 if q.element_size() == 1 else q.dtype


def lse_shape(rows: Tensor) -> tuple[int, ...]:
    return *rows.shape[:-3], rows.shape[-2], rows.shape[-3]


def unstack(q: Tensor, k: Tensor | None, v: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Without v, k holds K and V along the axis before the heads. Without k too, q holds all three."""
    if k is None:
        return q.select(-3, 0), q.select(-3, 1), q.select(-3, 2)
    return (q, k.select(-3, 0), k.select(-3, 1)) if v is None else (q, k, v)


class Queries(NamedTuple):
    batch: int
    tokens: int  # The size of the token axis.
    longest: int
    heads: int
    channels: int


class Keys(NamedTuple):
    storage: int  # _runtime.KV_*
    tokens: int  # In the token axis, which if paged is a page's.
    longest: int
    heads: int
    hold_values: bool  # v is a view of k's first channels, as in MLA's absorbed decode.


def queries_of(q: Tensor, options: Options) -> Queries:
    cu_seqlens, longest = options.get("cu_seqlens_q"), options.get("max_seqlen_q")
    require((cu_seqlens is None) == (longest is None), "cu_seqlens_q and max_seqlen_q go together")
    if cu_seqlens is None or longest is None:
        require(q.dim() == 4, "without cu_seqlens_q, q must be [batch, tokens, heads, dim]")
        batch, tokens, heads, channels = q.shape
        return Queries(batch, tokens, tokens, heads, channels)
    require(q.dim() == 3, "with cu_seqlens_q, q must be [tokens, heads, dim]")
    require(cu_seqlens.dim() == 1 and len(cu_seqlens) > 0, "cu_seqlens_q must be [batch + 1]")
    require(longest >= 0, "max_seqlen_q is negative")
    tokens, heads, channels = q.shape
    return Queries(len(cu_seqlens) - 1, tokens, min(longest, tokens), heads, channels)


def _vectorized_page(k: Tensor, v: Tensor, channels: int) -> tuple[int, int]:
    pages, heads, _, tokens, _ = k.shape
    x = VECTOR_BYTES // k.element_size()
    require(
        channels % x == 0 and tokens % x == 0, "vectorized pages hold whole vectors of channels and tokens"
    )
    require_shape("k", k, pages, heads, channels // x, tokens, x)
    channels_v = value_channels(k, v)
    require_shape(
        "v", v, pages, heads, *((tokens // x, channels_v, x) if v.dim() == 5 else (channels_v, tokens))
    )
    return tokens, heads


def keys_of(k: Tensor, v: Tensor, queries: Queries, options: Options) -> Keys:
    table, indices = options.get("block_table"), options.get("kv_indices")
    require(table is None or indices is None, "give block_table or kv_indices, and not both")
    require((indices is None) == (options.get("kv_indptr") is None), "kv_indptr and kv_indices go together")
    require(table is None or options.get("seqlens_k") is not None, "block_table needs the keys' lengths")
    page_ids = indices if table is None else table
    if page_ids is not None and k.dim() == 5:
        storage = _runtime.KV_VECTORIZED
        tokens, heads = _vectorized_page(k, v, queries.channels)
    else:
        storage = _runtime.KV_PACKED if page_ids is None else _runtime.KV_PAGED
        if page_ids is not None:
            require(k.dim() == 4, "paged k must be [pages, page size, heads, dim], or vectorized")
        elif options.get("cu_seqlens_k") is not None:
            require(k.dim() == 3, "with cu_seqlens_k, k must be [tokens, heads, dim]")
        else:
            require(k.dim() == 4 and len(k) == queries.batch, "k must be [batch, tokens, heads, dim]")
        tokens, heads = k.shape[-3:-1]
        require_shape("k", k, *k.shape[:-1], queries.channels)
        require_shape("v", v, *k.shape[:-1], v.shape[-1])

    longest = tokens
    if page_ids is not None:
        require(page_ids.dim() > 0, "page ids need an axis")
        longest *= page_ids.shape[-1]
    if (declared := options.get("max_seqlen_k")) is not None:
        require(declared >= 0, "max_seqlen_k is negative")
        longest = min(longest, declared)
    hold_values = (
        storage != _runtime.KV_VECTORIZED
        and options.get("k_new") is None
        and (options.get("k_descale") is None) == (options.get("v_descale") is None)
        and kernel_channels(v.shape[-1]) < kernel_channels(k.shape[-1])
        and (v.data_ptr(), v.stride()) == (k.data_ptr(), k.stride())
    )
    return Keys(storage, tokens, longest, heads, hold_values)
