"""The custom operators that run the kernels. Each takes the `Options` after its own arguments.

Where k and v are optional, they may come stacked, and then so do their gradients: see `unstack`.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, cast, get_args, get_type_hints

import torch
from torch import Tensor

from attune import _native
from attune._backward import BackwardTensors, launch_backward
from attune._geometry import new_lse, out_dtype, out_shape, unstack
from attune._options import Options

_SCHEMA_TYPES = {
    Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    Sequence[Tensor]: "Tensor[]",
    Sequence[int]: "SymInt[]",
    Sequence[float]: "float[]",
}
OPTIONS = {name: _SCHEMA_TYPES[get_args(kind)[0]] for name, kind in get_type_hints(Options).items()}
OPTIONS["largest_scores"] = "Tensor(z!)"
# An operator may have 64 arguments, which is too few for the backward one to take them all.
TRAINING_OPTIONS = tuple(takewhile(lambda name: name != "token_lists", OPTIONS))
library = torch.library.Library("attune", "DEF")


def options_of(values: Sequence[Any]) -> Options:
    """The dispatcher leaves out the last arguments if they have their defaults."""
    return cast(Options, dict(zip(OPTIONS, values, strict=False)))


def define(
    name: str, schema: str, body: Callable[..., Any], fake: Callable[..., Any] = lambda *_: None
) -> Any:
    def arguments(options: Iterable[str]) -> str:
        return ", ".join(["bool invariant", *(f"{OPTIONS[option]}? {option}=None" for option in options)])

    library.define(
        name + schema.format(options=arguments(OPTIONS), training_options=arguments(TRAINING_OPTIONS)),
        tags=(torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag),
    )
    library.impl(name, body, "CompositeExplicitAutograd")
    torch.library.register_fake(f"attune::{name}", fake, lib=library)
    return getattr(torch.ops.attune, name).default


def _attend(
    out: Tensor, lse: Tensor | None, q: Tensor, k: Tensor, v: Tensor, invariant: bool, *values: Any
) -> None:
    _native.attend(out, lse, q, k, v, invariant, options_of(values))


attend = define(
    "attend", "(Tensor(a!) out, Tensor(b!)? lse, Tensor q, Tensor k, Tensor v, {options}) -> ()", _attend
)
append_and_attend = define(
    "append_and_attend",
    "(Tensor(a!) out, Tensor(b!)? lse, Tensor q, Tensor(c!) k, Tensor(d!) v, {options}) -> ()",
    _attend,
)


def _new_results(q: Tensor, k: Tensor | None, v: Tensor | None, *_: Any) -> tuple[Tensor, Tensor]:
    q, k, v = unstack(q, k, v)
    return q.new_empty(out_shape(q, k, v), dtype=out_dtype(q)), new_lse(q)


def _forward(
    q: Tensor, k: Tensor | None, v: Tensor | None, invariant: bool, *values: Any
) -> tuple[Tensor, Tensor]:
    out, lse = _new_results(q, k, v)
    if out.dim() == 3:
        # No kernel writes the spare packed rows, and a NaN there would reach the next layer's gradients.
        out.zero_()
        lse.fill_(-torch.inf)
    _attend(out, lse, *unstack(q, k, v), invariant, *values)
    return out, lse


# _autograd.py gives it its derivative.
forward = define(
    "forward",
    "(Tensor q, Tensor? k, Tensor? v, {training_options}) -> (Tensor, Tensor)",
    _forward,
    _new_results,
)


def _backward(*arguments: Any) -> None:
    *tensors, invariant = arguments[: len(BackwardTensors._fields) + 1]
    call = BackwardTensors._make([*unstack(*tensors[:3]), *tensors[3:-3], *unstack(*tensors[-3:])])
    launch_backward(call, invariant, options_of(arguments[len(call) + 1 :]))


backward = define(
    "backward",
    "(Tensor(a!) d_q, Tensor(b!)? d_k, Tensor(c!)? d_v, Tensor(d!)? d_bias, Tensor(e!)? d_sinks, "
    "Tensor(f!)? delta, Tensor d_out, Tensor? d_lse, Tensor out, Tensor lse, Tensor q, Tensor? k, Tensor? v, "
    "{training_options}) -> ()",
    _backward,
)
