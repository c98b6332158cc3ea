"""The forward operator's derivative, and the error of a call that has none."""

from collections.abc import Sequence
from typing import Any, NoReturn, cast

import torch
from torch import Tensor

from attune import _operators
from attune._geometry import new_heads_first, new_lse
from attune._operators import OPTIONS, TRAINING_OPTIONS, library, options_of
from attune._options import Options

_MOST_CHANNELS = 256
_ARGUMENTS = ["q", "k", "v", "invariant", *TRAINING_OPTIONS]
_LIST_PLACES = [place for place, name in enumerate(TRAINING_OPTIONS) if OPTIONS[name].endswith("[]")]
_INFERENCE_OPTIONS = frozenset(OPTIONS) - frozenset(TRAINING_OPTIONS)


def _inference_option(options: Options) -> str | None:
    for name, value in options.items():
        if name in _INFERENCE_OPTIONS and value is not None and value is not False:
            return name
    return None


def refuse_learned_capture(number: int) -> NoReturn:
    raise NotImplementedError(
        f"attune: the captured tensor t{number} requires a gradient, and captured tensors get none. "
        "Detach it, or give a learned term as `bias`."
    )


def why_no_backward(q: Tensor, k: Tensor, v: Tensor, options: Options) -> str | None:
    """The library knows most of this too, but the compiler cannot ask it."""
    if name := _inference_option(options):
        return f"a call with {name} has no backward pass"
    if options.get("block_table") is not None or options.get("kv_indices") is not None:
        return "paged KV has no backward pass; train on dense or packed K and V"
    if options.get("k_new") is not None:
        return "a call that appends to a cache has no backward pass; give all of K and V instead"
    if k.element_size() == 1:
        return "fp8 has no backward pass; train in bf16 or fp16"
    if q.shape[-1] > _MOST_CHANNELS or v.shape[-1] > _MOST_CHANNELS:
        return "the backward pass takes head sizes up to 256"
    return None


def _raise(_gradient: Tensor, reason: str) -> NoReturn:
    raise NotImplementedError(f"attune: {reason}")


# The compiler traces a backward pass that may never run. As an operator, the error waits until it does.
_refuse = _operators.define(
    "refuse", "(Tensor gradient, str reason) -> Tensor", _raise, lambda gradient, _: gradient.new_empty(())
)


def _keep_reason(ctx: Any, inputs: tuple[Tensor, list[Tensor], str], output: Tensor) -> None:
    _, sources, ctx.reason = inputs
    ctx.kinds = [(source.shape, source.dtype) for source in sources]


def _refuse_gradients(ctx: Any, gradient: Tensor) -> tuple[None, list[Tensor], None]:
    never = _refuse(gradient, ctx.reason)
    return None, [never.to(dtype).expand(shape) for shape, dtype in ctx.kinds], None


def _copy(result: Tensor, *_: object) -> Tensor:
    return result.clone()


# A copy of `result` that depends on `sources`, so that a backward pass through it raises an error.
without_backward = _operators.define(
    "without_backward", "(Tensor result, Tensor[] sources, str reason) -> Tensor", _copy, _copy
)
torch.library.register_autograd(without_backward, _refuse_gradients, setup_context=_keep_reason, lib=library)


def requiring_gradients(values: Sequence[object]) -> list[Tensor]:
    if not torch.is_grad_enabled():
        return []
    return [value for value in values if isinstance(value, Tensor) and value.requires_grad]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, ctx.invariant, *values = inputs
    options = {name: value for name, value in options_of(values).items() if name != "work_list"}
    captured = cast(Sequence[Tensor], options.pop("captured", None) or ())
    tensors = {name: value for name, value in options.items() if isinstance(value, Tensor)}
    ctx.tensor_names = list(tensors)
    ctx.numbers = {name: value for name, value in options.items() if name not in tensors}
    ctx.save_for_backward(*output, q, k, v, *tensors.values(), *captured)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    out, _, q, k, v, *tensors = saved
    options = ctx.numbers | dict(zip(ctx.tensor_names, tensors, strict=False))
    if captured := tensors[len(ctx.tensor_names) :]:
        options["captured"] = captured
    wanted = dict(zip(_ARGUMENTS, ctx.needs_input_grad, strict=False))
    # The kernels write the first three whether or not they are wanted.
    sources = {"q": q, "k": k, "v": v} | {
        name: options[name] for name in ("bias", "sinks") if wanted.get(name)
    }
    gradients = {
        name: source.new_empty(source.shape, dtype=torch.float32 if name == "sinks" else None)
        for name, source in sources.items()
        if source is not None
    }
    with torch.no_grad():
        _operators.backward(
            *(gradients.get(name) for name in ("q", "k", "v", "bias", "sinks")),
            None,
            out.new_zeros(()).expand_as(out) if d_out is None else d_out,
            d_lse,
            *saved[:5],
            ctx.invariant,
            **options,
        )
    gradients = {name: gradient.to(sources[name].dtype) for name, gradient in gradients.items()}
    if learned := requiring_gradients((d_out, d_lse, *saved)):
        reason = "attention has no second derivative"
        gradients = {name: without_backward(value, learned, reason) for name, value in gradients.items()}
    results: dict[str, Any] = {name: gradients.get(name) if asked else None for name, asked in wanted.items()}
    # An operator's derivative has an entry for each tensor in a list.
    if isinstance(wanted.get("captured"), list):
        results["captured"] = [None] * len(captured)
    return tuple(results.values())


torch.library.register_autograd(_operators.forward, _differentiate, setup_context=_save, lib=library)


class _Eager(torch.autograd.Function):
    """The same derivative. PyTorch's wrapper for it takes time that is quadratic in the number of options."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        output: tuple[Tensor, Tensor] = _operators.forward(*inputs)
        _save(ctx, inputs, output)
        return output

    backward = staticmethod(_differentiate)


class _EagerHeadsFirst(_Eager):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        q, _, v, *_ = inputs
        output = new_heads_first(q, v), new_lse(q)
        _operators.attend(*output, *inputs)
        _save(ctx, inputs, output)
        return output


def differentiable(
    inputs: Sequence[Tensor | None], invariant: bool, options: Options, heads_first: bool
) -> tuple[Tensor, Tensor]:
    eager = _EagerHeadsFirst if heads_first else _Eager
    call = _operators.forward if torch.compiler.is_compiling() else eager.apply
    values = [options.get(name) for name in TRAINING_OPTIONS]
    for place in _LIST_PLACES:
        # PyTorch would take an empty list for one of tensors, and want a list for its gradient.
        # It is copied, since the caller may change it before the backward pass.
        given: Any = values[place]
        values[place] = list(given) if given else None
    # Every argument costs time, in both passes.
    while values and values[-1] is None:
        values.pop()
    out, lse = call(*inputs, invariant, *values)
    return out, lse
