"""Stores new keys and values in a paged cache, by slot."""

import torch
from torch import Tensor

from attune import _native, _operators
from attune._written_views import may_be_misplaced, outside_graph


def _store(
    k: Tensor,
    v: Tensor | None,
    k_new: Tensor,
    v_new: Tensor | None,
    slots: Tensor,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
) -> None:
    _native.append(k, v, k_new, v_new, slots, {"k_descale": k_descale, "v_descale": v_descale})


_append = _operators.define(
    "append",
    "(Tensor(a!) k, Tensor(b!)? v, Tensor k_new, Tensor? v_new, Tensor slots, Tensor? k_descale, "
    "Tensor? v_descale) -> ()",
    _store,
)


def append(
    k: Tensor,
    v: Tensor | None,
    k_new: Tensor,
    v_new: Tensor | None,
    slots: Tensor,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> None:
    """Stores token i of k_new and v_new, which are [tokens, heads, dim], in the pages k and v at slots[i].

    A slot is page * page size + offset. One that is negative or outside the pool is skipped, and so are the
    tokens past the last slot. An fp8 cache gets the values divided by the descales. For MLA, whose V is part
    of K, v and v_new are None.
    """
    arguments = (k, v, k_new, v_new, slots, k_descale, v_descale)
    if not torch.compiler.is_compiling() and _native.runs_directly(*arguments):
        _store(*arguments)
    elif may_be_misplaced(k) or (v is not None and may_be_misplaced(v)):
        outside_graph(_append, *arguments)
    else:
        _append(*arguments)
