"""FlashAttention-2's functions, with its signatures.

`deterministic` changes nothing: both passes always repeat their bits.
"""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from attune._attention import Inputs, attention, attention_with_lse, evaluate
from attune._dropout import with_seed
from attune._geometry import require, require_dtype, unstack
from attune._options import Options
from attune._probabilities import signed_weights
from attune._settings import settings
from attune.rotary import rotate


def _number(value: int | Tensor) -> int:
    return int(value) if isinstance(value, Tensor) else value


def score_options(
    scale: float | None,
    causal: bool,
    window: tuple[int, ...],
    softcap: float,
    alibi_slopes: Tensor | None,
    dropout: float = 0.0,
) -> Options:
    require(len(window) in (2, 3), "window_size must be (left, right), or AITER's (left, right, sink tokens)")
    return {
        "scale": scale,
        "causal": causal,
        "window_left": _number(window[0]),
        "window_right": _number(window[1]),
        "sink_tokens": _number(window[2]) if len(window) == 3 else None,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "dropout": dropout or None,
    }


def _derived_lengths(given: Tensor, derive: Callable[[Tensor], Tensor]) -> Tensor:
    """For the index check they saturate, since it would report a number that has wrapped.

    Otherwise that is not worth more launches: the kernels bound whatever length they get.
    """
    if not settings.check_indices or given.dtype != torch.int32:
        return derive(given)
    return derive(given.long()).clamp(-(2**31), 2**31 - 1).int()


def packed_options(
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    block_table: Tensor | None = None,
) -> Options:
    require(isinstance(cu_seqlens_k, Tensor), "cu_seqlens_k must be a tensor, with a block table too")
    options: Options = {
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": _number(max_seqlen_q),
        "max_seqlen_k": _number(max_seqlen_k),
    }
    if block_table is None:
        options["cu_seqlens_k"] = cu_seqlens_k
    else:
        options["block_table"] = block_table
        options["seqlens_k"] = _derived_lengths(cu_seqlens_k, torch.diff)
        options["index_names"] = "seqlens_k=cu_seqlens_k"
    return options


def _stacked(name: str, tensor: Tensor, count: int) -> Tensor:
    require(
        tensor.dim() >= 4 and tensor.shape[-3] == count, f"{name} must be [..., tokens, {count}, heads, dim]"
    )
    return tensor


def _forward(inputs: Inputs, options: Options, with_probs: bool) -> Tensor | tuple[Tensor, ...]:
    if not with_probs:
        return evaluate(inputs, options, with_lse=False)[0]
    q, k, _ = unstack(*inputs)
    options = with_seed(options, q.device)
    out, lse = evaluate(inputs, options, with_lse=True)
    return out, cast(Tensor, lse), signed_weights(q, k, options)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Attention over [batch, tokens, heads, dim]. `return_attn_probs` gives (out, lse, S_dmask)."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    return _forward((q, k, v), options, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """kv is [batch, tokens, 2, heads, dim]. The kernels write its gradient as one tensor."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    return _forward((q, _stacked("kv", kv, 2), None), options, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """qkv is [batch, tokens, 3, heads, dim]. The kernels write its gradient as one tensor."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    return _forward((_stacked("qkv", qkv, 3), None, None), options, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """Attention over [tokens, heads, dim]. With a block table, k and v are pages of any size."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    options |= packed_options(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    return _forward((q, k, v), options, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """kv is [tokens, 2, heads, dim]."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    options |= packed_options(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    return _forward((q, _stacked("kv", kv, 2), None), options, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """qkv is [tokens, 3, heads, dim]."""
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes, dropout_p)
    options |= packed_options(cu_seqlens, cu_seqlens, max_seqlen, max_seqlen)
    return _forward((_stacked("qkv", qkv, 3), None, None), options, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, ...] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Attention over a dense or paged cache. k and v are first stored in it, after `cache_seqlens`.

    The rotary tables turn k and q before that. Unless the attention is causal or has a window, every query
    takes the first new key's position.
    """
    require(q.dim() == k_cache.dim() == 4, "q and the cache must have four axes")
    options = score_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    names = "seqlens_k=cache_seqlens starts_k=cache_leftpad"
    if cache_batch_idx is not None:
        require(block_table is None, "give cache_batch_idx or block_table, and not both")
        require_dtype("cache_batch_idx", cache_batch_idx, torch.int32)
        # Each sequence is then one page.
        block_table = cache_batch_idx.unsqueeze(1)
        names += " block_table=cache_batch_idx"
    elif block_table is None and len(k_cache) > len(q):
        # A cache is often made for the largest batch.
        k_cache, v_cache = k_cache[: len(q)], v_cache[: len(q)]

    require(
        k is None or (k.dim() == 4 and cache_seqlens is not None),
        "appending needs cache_seqlens, and k like q",
    )
    appended = 0 if k is None else k.shape[1]
    capacity = k_cache.shape[1] * (1 if block_table is None else block_table.shape[-1])
    if isinstance(cache_seqlens, Tensor):
        options["seqlens_k"] = (
            cache_seqlens if k is None else _derived_lengths(cache_seqlens, lambda cached: cached + appended)
        )
    elif cache_seqlens is not None or block_table is not None:
        length = capacity if cache_seqlens is None else cache_seqlens + appended
        require(appended <= length <= capacity, "cache_seqlens and the new tokens must fit in the cache")
        options["seqlens_k"] = q.new_full(q.shape[:1], length, dtype=torch.int32)
        options["max_seqlen_k"] = length
    if rotary_cos is not None or rotary_sin is not None:
        if rotary_cos is None or rotary_sin is None or k is None or cache_seqlens is None:
            raise ValueError("attune: rotary_cos and rotary_sin go together, and need new keys")
        require(len(rotary_cos) >= capacity, "the rotary tables must have a row for each place in the cache")
        first = cache_seqlens[:, None] if isinstance(cache_seqlens, Tensor) else cache_seqlens
        is_ordered = causal or window_size[0] >= 0 or window_size[1] >= 0
        places_q = first + torch.arange(q.shape[1] if is_ordered else 1, device=q.device)
        q = rotate(q, rotary_cos, rotary_sin, places_q, rotary_interleaved)
        k = rotate(
            k, rotary_cos, rotary_sin, first + torch.arange(appended, device=q.device), rotary_interleaved
        )
    options |= {
        "block_table": block_table,
        "starts_k": cache_leftpad,
        "k_new": k,
        "v_new": v,
        "splits": num_splits,
        "index_names": names,
    }
    if return_softmax_lse:
        return attention_with_lse(q, k_cache, v_cache, **options)
    return attention(q, k_cache, v_cache, **options)
