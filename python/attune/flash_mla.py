"""FlashMLA's inference functions, with its signatures, shapes and LSE. docs/sparse.md is the manual.

The LSE is a natural log. It leaves out the sink, and is +inf for a query that sees no key.
"""

import torch
from torch import Tensor

from attune._attention import attention_with_lse
from attune._geometry import new_lse, require, require_shape
from attune._options import Options

__all__ = ["FlashMLASchedMeta", "flash_mla_sparse_fwd", "flash_mla_with_kvcache", "get_mla_metadata"]

# By the bytes of a token.
_RECORDS = {656: "v3.2", 584: "v4", 528: "v4.1"}


class FlashMLASchedMeta:
    """Stands for FlashMLA's schedule. attune divides the work in each call, so it holds nothing."""


def get_mla_metadata(*args: object, **kwargs: object) -> tuple[FlashMLASchedMeta, None]:
    """Gives the `tile_scheduler_metadata` and `num_splits` of `flash_mla_with_kvcache`, for any arguments."""
    return FlashMLASchedMeta(), None


def _values(pool: Tensor, q: Tensor, channels: int) -> Tensor:
    require(0 < channels <= q.shape[-1], "V's head size must be positive, and at most that of q")
    return pool[..., :channels]


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each query of q [tokens, heads, dim] sees the rows of kv [rows, 1, dim] that it lists.

    `indices` is int32 [tokens, 1, entries], and an entry outside kv is skipped. Returns the output, and as
    [tokens, heads] the largest scores and the LSE.
    """
    require(q.dim() == 3, "q must be [tokens, heads, dim]")
    require(kv.dim() == 3 and kv.shape[1] == 1, "kv must be [rows, 1, dim]")
    require(indices.dim() == 3, "indices must be [tokens, 1, entries]")
    require_shape("indices", indices, q.shape[0], 1, indices.shape[2])
    if topk_length is not None:
        require_shape("topk_length", topk_length, q.shape[0])
    # Each query is a sequence and each row is a page, so one kernel serves any number of rows.
    queries, pool = q.unsqueeze(1), kv.unsqueeze(1)
    largest = new_lse(queries)
    out, lse = attention_with_lse(
        queries,
        pool,
        _values(pool, q, d_v),
        token_lists=indices[:, 0],
        seqlens_k=topk_length,
        scale=sm_scale,
        sinks=attn_sink,
        largest_scores=largest,
        flash_mla_lse=True,
        index_names="seqlens_k=topk_length token_lists=indices",
    )
    return out.squeeze(1), largest.squeeze(2), lse.squeeze(2)


def _lists(name: str, indices: Tensor, q: Tensor) -> Tensor:
    require(indices.dim() == 3, f"{name} must be [batch, queries, entries]")
    require_shape(name, indices, *q.shape[:2], indices.shape[2])
    return indices.flatten(0, 1)


def _lengths(name: str, lengths: Tensor | None, q: Tensor) -> Tensor | None:
    """A sequence's length holds for the list of each of its queries."""
    if lengths is None:
        return None
    require_shape(name, lengths, q.shape[0])
    return lengths[:, None].expand(q.shape[:2]).flatten()


def _record_of(k_cache: Tensor) -> str:
    for token_bytes, record in _RECORDS.items():
        if k_cache.shape[-1] == token_bytes:
            return record
    raise ValueError(
        f"attune: with is_fp8_kvcache, a token of k_cache has 656, 584 or 528 bytes, not {k_cache.shape[-1]}"
    )


def _unsigned(pool: Tensor) -> Tensor:
    return pool.view(torch.uint8) if pool.dtype == torch.int8 else pool


def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: FlashMLASchedMeta,
    num_splits: None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Decodes q [batch, queries, heads, dim] over k_cache [pages, page size, KV heads, dim or bytes].

    With `indices`, int32 [batch, queries, entries], each query sees the slots that it lists, and
    block_table and cache_seqlens are ignored. With is_fp8_kvcache the caches hold DeepSeek's records. Their
    fp8 is OCP's, unless a cache is given as a view of the type torch.float8_e4m3fnuz.

    Returns the output, and the LSE as [batch, heads, queries].
    """
    require(q.dim() == 4, "q must be [batch, queries, heads, dim]")
    require(k_cache.dim() == 4, "k_cache must be [pages, page size, KV heads, dim or bytes]")
    require(
        (extra_k_cache is None) == (extra_indices_in_kvcache is None),
        "extra_k_cache and extra_indices_in_kvcache go together",
    )
    require(extra_k_cache is not None or extra_topk_length is None, "extra_topk_length needs extra_k_cache")
    pool = _unsigned(k_cache)
    values = _values(pool, q, head_dim_v)
    options: Options = {"scale": softmax_scale, "sinks": attn_sink, "flash_mla_lse": True}
    if indices is None:
        require(
            not is_fp8_kvcache and topk_length is None and extra_k_cache is None,
            "is_fp8_kvcache, topk_length and extra_k_cache need indices",
        )
        require(
            block_table is not None and cache_seqlens is not None,
            "without indices, give block_table and cache_seqlens",
        )
        options |= {"block_table": block_table, "seqlens_k": cache_seqlens, "causal": causal}
        options["index_names"] = "seqlens_k=cache_seqlens"
        return attention_with_lse(q, pool, values, **options)

    require(not causal, "causal cannot go with indices; list only the keys that each query may see")
    options["token_lists"] = _lists("indices", indices, q)
    options["seqlens_k"] = _lengths("topk_length", topk_length, q)
    options["index_names"] = (
        "seqlens_k=topk_length token_lists=indices "
        "second_lengths=extra_topk_length second_lists=extra_indices_in_kvcache"
    )
    if is_fp8_kvcache:
        options["record"] = _record_of(k_cache)
    else:
        require(pool.dtype != torch.uint8, "a k_cache of bytes needs is_fp8_kvcache=True")
    if extra_k_cache is not None and extra_indices_in_kvcache is not None:
        options["second_pool"] = _unsigned(extra_k_cache)
        options["second_lists"] = _lists("extra_indices_in_kvcache", extra_indices_in_kvcache, q)
        options["second_lengths"] = _lengths("extra_topk_length", extra_topk_length, q)
    out, lse = attention_with_lse(q.flatten(0, 1).unsqueeze(1), pool, values, **options)
    return out.view(*q.shape[:3], head_dim_v), lse.view(q.shape[:3]).transpose(1, 2)
