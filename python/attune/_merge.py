"""Joins the results of the same queries over two sets of keys."""

from typing import Any

import torch
from torch import Tensor

from attune import _native, _operators
from attune._geometry import lse_shape, require, require_dtype, require_shape


def _new_results(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    require(out_a.dim() in (3, 4), "out_a must be [batch, tokens, heads, dim] or [tokens, heads, dim]")
    require_dtype("out_a", out_a, torch.bfloat16, torch.float16)
    for name, tensor, shape, dtype in (
        ("lse_a", lse_a, lse_shape(out_a), torch.float32),
        ("out_b", out_b, out_a.shape, out_a.dtype),
        ("lse_b", lse_b, lse_shape(out_a), torch.float32),
    ):
        require(
            tensor.device == out_a.device, f"{name} is on {tensor.device}, and out_a is on {out_a.device}"
        )
        require_dtype(name, tensor, dtype)
        require_shape(name, tensor, *shape)
    return out_a.new_empty(out_a.shape), lse_a.new_empty(lse_a.shape)


def _launch(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = _new_results(out_a, lse_a, out_b, lse_b)
    if out.numel() > 0:
        _native.merge(out, lse, out_a, lse_a, out_b, lse_b)
    return out, lse


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs)


def _differentiate(ctx: Any, d_out: Tensor, d_lse: Tensor) -> tuple[Tensor, ...]:
    """With shares a + b = 1, out is a * out_a + b * out_b, and a's derivative by lse_a is a * b."""
    out_a, lse_a, out_b, lse_b = ctx.saved_tensors

    def by_row(values: Tensor) -> Tensor:
        return values.transpose(-1, -2)[..., None]

    def share_of(lse: Tensor, other: Tensor) -> Tensor:
        return torch.where(lse.isinf(), 0, torch.where(other.isinf(), 1, torch.sigmoid(lse - other)))

    a, b = share_of(lse_a, lse_b), share_of(lse_b, lse_a)
    # An empty result's output may hold anything.
    apart = torch.where(by_row(lse_a.isinf() | lse_b.isinf()), 0, out_a.float() - out_b.float())
    shift = a * b * (d_out.float() * apart).sum(-1).transpose(-1, -2)
    d_out_a, d_out_b = ((by_row(share) * d_out).to(d_out.dtype) for share in (a, b))
    return d_out_a, a * d_lse + shift, d_out_b, b * d_lse - shift


_merge = _operators.define(
    "merge",
    "(Tensor out_a, Tensor lse_a, Tensor out_b, Tensor lse_b) -> (Tensor, Tensor)",
    _launch,
    _new_results,
)
torch.library.register_autograd(_merge, _differentiate, setup_context=_save, lib=_operators.library)


def merge(out_a: Tensor, lse_a: Tensor, out_b: Tensor, lse_b: Tensor) -> tuple[Tensor, Tensor]:
    """The output and LSE over all the keys, from two results of `attention_with_lse` over some of them.

    An infinite LSE marks a row that saw no key. Learned sinks must be in only one of the two.
    """
    out, lse = _merge(out_a, lse_a, out_b, lse_b)
    return out, lse
