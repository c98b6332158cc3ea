"""The one entry that the others call."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from attune import _native, _operators
from attune._autograd import (
    differentiable,
    refuse_learned_capture,
    requiring_gradients,
    why_no_backward,
    without_backward,
)
from attune._dropout import with_seed
from attune._geometry import (
    new_heads_first,
    new_lse,
    out_dtype,
    out_shape,
    require,
    require_dtype,
    require_shape,
    unstack,
)
from attune._options import Options
from attune._settings import settings
from attune._written_views import may_be_misplaced, outside_graph

if TYPE_CHECKING:
    from typing_extensions import Unpack

# q, k and v, of which the last may be stacked in the one before: see `unstack`.
Inputs = tuple[Tensor, Tensor | None, Tensor | None]
# Options that FlexAttention spells otherwise.
_TRACED_TYPES = {
    **dict.fromkeys(("score_mod", "mask_mod"), ((str,), "text; attune.trace makes that from a function")),
    **dict.fromkeys(("captured", "floats", "ints"), ((list, tuple), "a list")),
    "block_size": ((list, tuple), "two numbers, for the queries and the keys"),
}


def _check_call(q: Tensor, v: Tensor, options: Options) -> None:
    for name, value in options.items():
        if name not in _operators.OPTIONS:
            raise TypeError(f"attune: attention has no option {name!r}")
        if name in _TRACED_TYPES and value is not None:
            types, wanted = _TRACED_TYPES[name]
            if not isinstance(value, types):
                raise TypeError(f"attune: {name} must be {wanted}")
    require(q.dim() >= 3 and v.dim() >= 3, "q, k and v need axes for tokens, heads and channels")


def _write(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, invariant: bool, options: Options
) -> None:
    arguments = (out, lse, q, k, v, invariant)
    if options.get("k_new") is None:
        _operators.attend(*arguments, **options)
    elif may_be_misplaced(k) or may_be_misplaced(v):
        outside_graph(_operators.append_and_attend, *arguments, **options)
    else:
        _operators.append_and_attend(*arguments, **options)


def _infer(
    q: Tensor, k: Tensor, v: Tensor, out: Tensor | None, with_lse: bool, invariant: bool, options: Options
) -> tuple[Tensor, Tensor | None]:
    if (largest := options.get("largest_scores")) is not None and may_be_misplaced(largest):
        own = largest.clone()
        results = _infer(q, k, v, out, with_lse, invariant, {**options, "largest_scores": own})
        largest.copy_(own)
        return results
    lse = new_lse(q) if with_lse else None
    if out is None:
        out = q.new_empty(out_shape(q, k, v), dtype=out_dtype(q))
    elif may_be_misplaced(out):
        copy = out.clone()
        _write(q, k, v, copy, lse, invariant, options)
        return out.copy_(copy), lse
    _write(q, k, v, out, lse, invariant, options)
    return out, lse


def evaluate(
    inputs: Inputs,
    options: Options,
    with_lse: bool,
    out: Tensor | None = None,
    invariant: bool | None = None,
    heads_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """`invariant` replaces the setting. `heads_first` is for an eager, dense call: see `new_heads_first`."""
    q, k, v = unstack(*inputs)
    if heads_first and not requiring_gradients(inputs):
        out = new_heads_first(q, v)
    invariant = settings.invariant if invariant is None else invariant
    if (
        not torch.compiler.is_compiling()
        and invariant == settings.invariant
        and (done := _native.attend_directly(q, k, v, out, with_lse, options))
    ):
        return done
    _check_call(q, v, options)
    if out is not None:
        require_dtype("out", out, out_dtype(q))
        require_shape("out", out, *out_shape(q, k, v))
    for number, tensor in enumerate(options.get("captured") or ()):
        if requiring_gradients((tensor,)):
            refuse_learned_capture(number)
    options = with_seed(options, q.device)
    learned = requiring_gradients((*inputs, out, *options.values()))
    if not learned:
        return _infer(q, k, v, out, with_lse, invariant, options)
    lse: Tensor | None
    reason = why_no_backward(q, k, v, options)
    if reason is None:
        result, lse = differentiable(inputs, invariant, options, heads_first)
    else:
        # Inference often runs with gradients left on, so only a backward pass is an error.
        with torch.no_grad():
            result, lse = _infer(q, k, v, None, with_lse, invariant, options)
        result = without_backward(result, learned, reason)
        lse = None if lse is None else without_backward(lse, learned, reason)
    return result if out is None else out.copy_(result), lse


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Attention with any of attune's features. See `Options`.

    q is [batch, tokens, heads, dim], or packed as [tokens, heads, dim]. k and v are either of those, or
    [pages, page size, heads, dim]. The result is shaped like q, and a query that sees no key gets 0.
    Gradients reach q, k, v, the bias and the sinks.
    """
    return evaluate((q, k, v), options, False, out)[0]


def attention_with_lse(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> tuple[Tensor, Tensor]:
    """`attention`, and the LSE, a natural log: float32 [batch, heads, tokens] or [heads, tokens]."""
    out, lse = evaluate((q, k, v), options, True, out)
    return out, cast(Tensor, lse)


def _build_list(out: Tensor | None, q: Tensor, k: Tensor, v: Tensor, options: Options) -> Tensor:
    return _native.build_work_list(out, q, k, v, settings.invariant, options)


def build_work_list(
    q: Tensor, k: Tensor, v: Tensor, *, out: Tensor | None = None, **options: Unpack[Options]
) -> Tensor:
    """Plans a step once, for every layer that calls `attention` with these sizes, lengths and options.

    It reads only the lengths, so q, k and v may be any layer's, and need not be filled in yet. Give the
    result as `work_list`. Build it again when the lengths change; `out` is an earlier one to overwrite.
    """
    _check_call(q, v, options)
    build = torch.compiler.disable(_build_list) if torch.compiler.is_dynamo_compiling() else _build_list
    return cast(Tensor, build(out, q, k, v, options))
