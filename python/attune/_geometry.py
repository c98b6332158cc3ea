"""The shapes and checks that torch.compile must be able to trace. The binding has the others."""

import torch
from torch import Tensor


def require(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(f"attune: {message}")


def require_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"attune: {name} must have the shape {list(shape)}, not {list(tensor.shape)}")


def require_dtype(name: str, tensor: Tensor, *dtypes: torch.dtype) -> None:
    if tensor.dtype not in dtypes:
        raise ValueError(f"attune: {name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")


def out_shape(q: Tensor, k: Tensor, v: Tensor) -> tuple[int, ...]:
    """Vectorized pages are K [N, H, D / x, P, x], with V [N, H, P / x, Dv, x] or vLLM's [N, H, Dv, P]."""
    return *q.shape[:-1], v.shape[-2] if k.dim() == 5 else v.shape[-1]


def out_dtype(q: Tensor) -> torch.dtype:
    return torch.bfloat16 if q.element_size() == 1 else q.dtype


def new_heads_first(q: Tensor, v: Tensor) -> Tensor:
    """A dense call's output, which lies in memory as [batch, heads, tokens, dim]. It is no view."""
    batch, tokens, heads, _ = q.shape
    return q.new_empty((batch, heads, tokens, v.shape[-1]), dtype=out_dtype(q)).transpose(1, 2).detach()


def lse_shape(rows: Tensor) -> tuple[int, ...]:
    return *rows.shape[:-3], rows.shape[-2], rows.shape[-3]


def new_lse(q: Tensor) -> Tensor:
    return q.new_empty(lse_shape(q), dtype=torch.float32)


def unstack(q: Tensor, k: Tensor | None, v: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Without v, k holds K and V along the axis before the heads. Without k too, q holds all three."""
    if k is None:
        return q.select(-3, 0), q.select(-3, 1), q.select(-3, 2)
    return (q, k.select(-3, 0), k.select(-3, 1)) if v is None else (q, k, v)
