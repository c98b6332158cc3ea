"""Rotary embeddings in PyTorch, with the signatures of FlashAttention's."""

import torch
from torch import Tensor

from attune._geometry import require, require_shape


def rotate(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    """x is [..., tokens, heads, dim], and `positions` broadcasts to [..., tokens].

    The tables are [positions, pairs]. Further channels are left alone, and so are tokens outside the tables.
    """
    require(cos.dim() == 2 and len(cos) > 0, "the rotary tables must be [positions, pairs of channels]")
    require_shape("the rotary sines", sin, *cos.shape)
    pairs = cos.shape[1]
    require(2 * pairs <= x.shape[-1], "the rotary tables have more pairs of channels than a head")
    inside = positions.clamp(0, len(cos) - 1)
    is_known = (inside == positions)[..., None, None]
    cos = torch.where(is_known, cos[inside].unsqueeze(-2).float(), 1)
    sin = torch.where(is_known, sin[inside].unsqueeze(-2).float(), 0)
    shape, axis = ((pairs, 2), -1) if interleaved else ((2, pairs), -2)
    first, second = torch.unflatten(x[..., : 2 * pairs].float(), -1, shape).unbind(axis)
    turned = torch.stack([first * cos - second * sin, first * sin + second * cos], axis)
    return torch.cat([turned.flatten(-2).to(x.dtype), x[..., 2 * pairs :]], -1)


def _positions(x: Tensor, offsets: int | Tensor, cu_seqlens: Tensor | None) -> Tensor:
    tokens = torch.arange(x.shape[-3], device=x.device)
    if cu_seqlens is None:
        return tokens + (offsets[:, None] if isinstance(offsets, Tensor) else offsets)
    sequences = torch.bucketize(tokens, cu_seqlens[1:-1], right=True)
    return tokens - cu_seqlens[sequences] + (offsets[sequences] if isinstance(offsets, Tensor) else offsets)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Rotates x, [batch, tokens, heads, dim] or packed. Each sequence's positions begin at its offset."""
    require(
        x.dim() == (4 if cu_seqlens is None else 3),
        "x must be [batch, tokens, heads, dim], or with cu_seqlens [tokens, heads, dim]",
    )
    longest = x.shape[1] if cu_seqlens is None else max_seqlen or 0
    first = 0 if isinstance(seqlen_offsets, Tensor) else seqlen_offsets
    require(first + longest <= len(cos), "the rotary tables are shorter than the sequences")
    turned = rotate(x, cos, sin, _positions(x, seqlen_offsets, cu_seqlens), interleaved)
    return x.copy_(turned) if inplace else turned


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """`apply_rotary_emb` as FlashAttention's Triton module has it. `conjugate` turns the other way."""
    sin = -sin if conjugate else sin
    return apply_rotary_emb(x, cos, sin, interleaved, inplace, seqlen_offsets, cu_seqlens, max_seqlen)
