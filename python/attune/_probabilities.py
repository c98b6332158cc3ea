"""FlashAttention's S_dmask, with which tests see dropout's mask. PyTorch computes it, and no kernel."""

import torch
from torch import Tensor

from attune._dropout import dropped
from attune._options import Options

# fp16's least positive number. A smaller weight would lose its sign.
_LEAST_WEIGHT = 2**-24


def _padded(tokens: Tensor, starts: Tensor, longest: int) -> Tensor:
    """Packed rows as [batch, longest, heads, dim]. Those past a sequence's end are any."""
    places = starts[:, None] + torch.arange(longest, device=tokens.device)
    return tokens[places.clamp(0, len(tokens) - 1)]


def _dense(q: Tensor, k: Tensor, options: Options) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """q and k with an axis of sequences, and the lengths of each."""
    bounds_q, bounds_k = options.get("cu_seqlens_q"), options.get("cu_seqlens_k")
    if bounds_q is None or bounds_k is None:
        queries, keys = (x.new_full(x.shape[:1], x.shape[1], dtype=torch.int32) for x in (q, k))
        return q, k, queries, keys
    starts_k, lengths_k = bounds_k[:-1], options.get("seqlens_k")
    lengths_k = bounds_k.diff() if lengths_k is None else lengths_k
    if (padding := options.get("starts_k")) is not None:
        starts_k, lengths_k = starts_k + padding, lengths_k - padding
    q = _padded(q, bounds_q[:-1], (options.get("max_seqlen_q") or 0) if len(q) else 0)
    k = _padded(k, starts_k, (options.get("max_seqlen_k") or 0) if len(k) else 0)
    return q, k, bounds_q.diff(), lengths_k


def _scores(q: Tensor, k: Tensor, lengths_q: Tensor, lengths_k: Tensor, options: Options) -> Tensor:
    """With the options that FlashAttention's functions have. A hidden key's is -inf."""
    scale = options.get("scale")
    k = k.repeat_interleave(q.shape[2] // k.shape[2], 2)
    scores = torch.einsum("bihd,bjhd->bhij", q.float(), k.float())
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    if cap := options.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    lengths_q, lengths_k = lengths_q[:, None, None, None], lengths_k[:, None, None, None]
    query, key = (torch.arange(x.shape[1], device=x.device) for x in (q, k))
    behind = query[:, None] + lengths_k - lengths_q - key
    if (slopes := options.get("alibi_slopes")) is not None:
        scores -= slopes[..., None, None] * behind.abs()

    seen = (query[:, None] < lengths_q) & (key < lengths_k)
    left, right = options.get("window_left"), 0 if options.get("causal") else options.get("window_right")
    if left is not None and left >= 0:
        seen &= (behind <= left) | (key < (options.get("sink_tokens") or 0))
    if right is not None and right >= 0:
        seen &= -behind <= right
    return scores.masked_fill_(~seen, -torch.inf)


def signed_weights(q: Tensor, k: Tensor, options: Options) -> Tensor:
    """[batch, heads, queries, keys]: exp(score - the row's largest), and negative where it is dropped.

    As in FlashAttention, it is empty without dropout.
    """
    share, seed = options.get("dropout"), options.get("dropout_seed")
    if not share or seed is None:
        return q.new_empty(0)
    if options.get("block_table") is not None:
        raise NotImplementedError("attune does not return dropout's mask for paged KV")
    with torch.no_grad(), torch.autocast(q.device.type, enabled=False):
        scores = _scores(*_dense(q, k, options), options)
        if scores.numel() == 0:
            return scores.to(q.dtype)
        weights = (scores - scores.amax(-1, keepdim=True)).exp_().clamp_(min=_LEAST_WEIGHT).to(q.dtype)
        weights = torch.where(dropped(share, seed, *scores.shape), -weights, weights)
        return weights.masked_fill_(scores == -torch.inf, 0)
