"""The one entry that the others call, and the two custom operators under it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast, get_args, get_type_hints

import torch
from torch import Tensor

from attune._geometry import require, require_dtype, require_shape, value_channels
from attune._launch import build_list, launch
from attune._options import Options
from attune._settings import settings
from attune._written_views import may_be_misplaced, outside_graph

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SCHEMA_TYPES = {Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str"}
_OPTIONS = {name: _SCHEMA_TYPES[get_args(kind)[0]] for name, kind in get_type_hints(Options).items()}
_library = torch.library.Library("attune", "DEF")


def _run(
    out: Tensor, lse: Tensor | None, q: Tensor, k: Tensor, v: Tensor, invariant: bool, *values: Any
) -> None:
    # The dispatcher leaves out the last arguments if they have their defaults.
    launch(out, lse, q, k, v, invariant, cast(Options, dict(zip(_OPTIONS, values, strict=False))))


def _define(name: str, cache: str) -> Any:
    options = ", ".join(f"{kind}? {option}=None" for option, kind in _OPTIONS.items())
    _library.define(
        f"{name}(Tensor(a!) out, Tensor(b!)? lse, Tensor q, {cache}, bool invariant, {options}) -> ()",
        tags=(torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag),
    )
    _library.impl(name, _run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"attune::{name}", lambda *_: None, lib=_library)
    return getattr(torch.ops.attune, name).default


_attend = _define("attend", "Tensor k, Tensor v")
_append_and_attend = _define("append_and_attend", "Tensor(c!) k, Tensor(d!) v")


def refuse_dropout(dropout_p: float) -> None:
    if dropout_p != 0:
        raise NotImplementedError(f"attune has no dropout yet, so its probability must be 0, not {dropout_p}")


def _check_call(q: Tensor, v: Tensor, options: Options) -> None:
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(f"attune: attention has no option {name!r}")
    require(q.dim() >= 3 and v.dim() >= 3, "q, k and v need axes for tokens, heads and channels")


def _call(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, lse: Tensor | None, options: Options
) -> Tensor:
    _check_call(q, v, options)
    if torch.is_grad_enabled():
        for value in (q, k, v, out, *options.values()):
            if isinstance(value, Tensor) and value.requires_grad:
                raise NotImplementedError(
                    "attune has no backward pass yet, and an input requires a gradient. "
                    "Call it under torch.no_grad() or torch.inference_mode()."
                )
    shape = (*q.shape[:-1], value_channels(k, v))
    dtype = torch.bfloat16 if q.element_size() == 1 else q.dtype
    if out is None:
        out = q.new_empty(shape, dtype=dtype)
    else:
        require_dtype("out", out, dtype)
        require_shape("out", out, *shape)
        if may_be_misplaced(out):
            return out.copy_(_call(q, k, v, out.clone(), lse, options))
    arguments = (out, lse, q, k, v, settings.invariant)
    if options.get("k_new") is None:
        _attend(*arguments, **options)
    elif may_be_misplaced(k) or may_be_misplaced(v):
        outside_graph(_append_and_attend, *arguments, **options)
    else:
        _append_and_attend(*arguments, **options)
    return out


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Attention with any of attune's features. See `Options`.

    q is [batch, tokens, heads, dim], or packed as [tokens, heads, dim]. k and v are either of those, or
    [pages, page size, heads, dim]. The result is shaped like q, and a query that sees no key gets 0.
    """
    return _call(q, k, v, out, None, options)


def attention_with_lse(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """`attention`, and the LSE, a natural log: float32 [batch, heads, tokens] or [heads, tokens]."""
    lse = q.new_empty((*q.shape[:-3], *q.shape[-2:-1], *q.shape[-3:-2]), dtype=torch.float32)
    return _call(q, k, v, out, lse, options), lse


def build_work_list(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Plans a step once, for every layer that calls `attention` with these sizes, lengths and options.

    It reads only the lengths, so q, k and v may be any layer's, and need not be filled in yet. Give the
    result as `work_list`. Build it again when the lengths change; `out` is an earlier one to overwrite.
    """
    _check_call(q, v, options)
    build = torch.compiler.disable(build_list) if torch.compiler.is_dynamo_compiling() else build_list
    return cast(Tensor, build(out, q, k, v, settings.invariant, options))
