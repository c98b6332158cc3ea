"""The attention variants that flex.py times, written as for PyTorch's FlexAttention."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

BLOCK = 128
WINDOW = 1024
SOFTCAP = 30.0
KEPT_SHARE = 0.15
MEAN_DOCUMENT = 1024
FARTHEST = 128  # The relative-position table has a column for each distance up to this.


class Sizes(NamedTuple):
    batch: int
    heads_q: int
    heads_kv: int
    tokens: int
    head_dim: int = 128


class Variant(NamedTuple):
    score_mod: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor] | None = None
    mask_mod: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None = None
    mask_batch: int | None = None  # None if every row of the batch has the same mask.


def _causal(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
    return q >= k


def _documents(sizes: Sizes) -> Variant:
    document = (torch.rand(sizes.batch, sizes.tokens) < 1 / MEAN_DOCUMENT).cumsum(1).int()
    return Variant(None, lambda b, h, q, k: (q >= k) & (document[b, q] == document[b, k]), sizes.batch)


def _prefix_lm(sizes: Sizes) -> Variant:
    prefix = torch.randint(sizes.tokens // 8, sizes.tokens // 2, (sizes.batch,), dtype=torch.int32)
    return Variant(None, lambda b, h, q, k: (q >= k) | (k < prefix[b]), sizes.batch)


def _random_blocks(sizes: Sizes) -> Variant:
    """The blocks on the diagonal are among those kept."""
    draws = torch.rand(sizes.tokens // BLOCK, sizes.tokens // BLOCK).fill_diagonal_(0)
    kept = draws <= draws.quantile(KEPT_SHARE)
    return Variant(None, lambda b, h, q, k: kept[q // BLOCK, k // BLOCK])


def _alibi(sizes: Sizes) -> Variant:
    slopes = torch.exp2(-8 * torch.arange(1, sizes.heads_q + 1) / sizes.heads_q)
    return Variant(lambda score, b, h, q, k: score + slopes[h] * (k - q), _causal)


def _relative_table(sizes: Sizes) -> Variant:
    """As in T5's encoder, with no mask."""
    table = torch.randn(sizes.heads_q, 2 * FARTHEST + 1)
    return Variant(lambda score, b, h, q, k: score + table[h, (k - q).clamp(-FARTHEST, FARTHEST) + FARTHEST])


# Each makes its tensors on the default device.
VARIANTS: dict[str, Callable[[Sizes], Variant]] = {
    "documents": _documents,
    "prefix-lm": _prefix_lm,
    "blocks": _random_blocks,
    "window": lambda _: Variant(None, lambda b, h, q, k: (q >= k) & (q - k < WINDOW)),
    "alibi": _alibi,
    "softcap": lambda _: Variant(lambda score, b, h, q, k: SOFTCAP * torch.tanh(score / SOFTCAP), _causal),
    "table": _relative_table,
}
# These are timed only on request, to compare the others with.
PLAIN_VARIANTS: dict[str, Callable[[Sizes], Variant]] = {
    "dense": lambda _: Variant(),
    "causal": lambda _: Variant(None, _causal),
}
