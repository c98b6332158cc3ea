"""FlashAttention-2's module of this name, with the private functions that ring attention calls.

The forward ones return (out, lse, S_dmask, rng_state). The backward ones overwrite dq, dk and dv, and return
each row's sum of dout * out. Their `out` and `softmax_lse` may be those of the same queries over more keys.
"""

import torch
from torch import Tensor

from attune import _operators
from attune._attention import attention_with_lse
from attune._dropout import with_seed
from attune._flash import (
    flash_attn_func,
    flash_attn_kvpacked_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
    packed_options,
    score_options,
)
from attune._geometry import new_lse, require
from attune._options import Options
from attune._probabilities import signed_weights
from attune._settings import settings
from attune._written_views import may_be_misplaced

__all__ = [
    "flash_attn_func",
    "flash_attn_kvpacked_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_with_kvcache",
]

# FlashAttention's tests read this, and the next function.
USE_TRITON_ROCM = False


def _get_block_size_n(device: torch.device, head_dim: int, is_dropout: bool, is_causal: bool) -> int:
    """The keys of S_dmask that share a maximum: here, all of a row's."""
    return 2**31 - 1


def _forward(
    q: Tensor, k: Tensor, v: Tensor, options: Options, return_softmax: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    options = with_seed(options, q.device)
    out, lse = attention_with_lse(q, k, v, **options)
    weights = signed_weights(q, k, options) if return_softmax else q.new_empty(0)
    seed = options.get("dropout_seed")
    return out, lse, weights, q.new_empty(2, dtype=torch.int64) if seed is None else seed


def _backward(
    read: tuple[Tensor, ...], given: tuple[Tensor | None, ...], options: Options, rng_state: Tensor | None
) -> Tensor:
    dout, q, k, v, out, lse = read
    if options.get("dropout"):
        require(rng_state is not None, "with dropout, the backward pass needs the forward pass's rng_state")
        options["dropout_seed"] = rng_state
    written = [
        source.new_empty(source.shape) if gradient is None or may_be_misplaced(gradient) else gradient
        for gradient, source in zip(given, (q, k, v), strict=True)
    ]
    delta = new_lse(q)
    with torch.no_grad():
        _operators.backward(
            *written, None, None, delta, dout, None, out, lse, q, k, v, settings.invariant, **options
        )
        for gradient, result in zip(given, written, strict=True):
            if gradient is not None and gradient is not result:
                gradient.copy_(result)
    return delta


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    window = window_size_left, window_size_right
    options = score_options(softmax_scale, causal, window, softcap, alibi_slopes, dropout_p)
    return _forward(q, k, v, options, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
    num_splits: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    window = window_size_left, window_size_right
    options = score_options(softmax_scale, causal, window, softcap, alibi_slopes, dropout_p)
    options |= packed_options(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, block_table)
    options |= {"starts_k": leftpad_k, "splits": num_splits}
    if seqused_k is not None:
        options |= {"seqlens_k": seqused_k, "index_names": "seqlens_k=seqused_k"}
    out, lse, weights, seed = _forward(q, k, v, options, return_softmax)
    if zero_tensors:
        is_spare = torch.arange(len(q), device=q.device) >= cu_seqlens_q[-1]
        out, lse = out.masked_fill(is_spare[:, None, None], 0), lse.masked_fill(is_spare, -torch.inf)
    return out, lse, weights, seed


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    window = window_size_left, window_size_right
    options = score_options(softmax_scale, causal, window, softcap, alibi_slopes, dropout_p)
    return _backward((dout, q, k, v, out, softmax_lse), (dq, dk, dv), options, rng_state)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """Spare rows get zeros, whatever `zero_tensors` says."""
    window = window_size_left, window_size_right
    options = score_options(softmax_scale, causal, window, softcap, alibi_slopes, dropout_p)
    options |= packed_options(cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
    return _backward((dout, q, k, v, out, softmax_lse), (dq, dk, dv), options, rng_state)
