"""Turns a `score_mod` and a `mask_mod` into the text of docs/expressions.md, by calling them on `Value`s.

Nothing is kept between calls, so a function whose captured tensors or numbers changed is always right.
"""

from collections.abc import Callable
from typing import Any

import torch

from attune._options import Options
from attune._tracing import _operations  # noqa: F401  It gives Value its operators.
from attune._tracing._text import write
from attune._tracing._values import BOOL, FLOAT, INT, Value, convert, lift, tracing_for

Function = Callable[..., Any]

_SCORE = Value("name", FLOAT, (), "score")
_INDICES = tuple(Value("name", INT, (), name) for name in "bhqk")


def _traced_score(score_mod: Function) -> Value | None:
    score = convert(lift(score_mod(_SCORE, *_INDICES), FLOAT), FLOAT)
    return None if score is _SCORE else score


def _traced_mask(mask_mod: Function) -> Value | None:
    mask = lift(mask_mod(*_INDICES))
    if mask.kind != BOOL:
        raise TypeError("attune: mask_mod must give a bool, such as a comparison")
    return None if mask.op == "constant" and mask.source else mask


def trace_functions(score_mod: Function | None, mask_mod: Function | None, device: torch.device) -> Options:
    """A function that changes nothing is left out."""
    outer = tracing_for.set(device)
    try:
        score = None if score_mod is None else _traced_score(score_mod)
        mask = None if mask_mod is None else _traced_mask(mask_mod)
    finally:
        tracing_for.reset(outer)
    return write(score, mask)
