"""Dropout's seed, and its mask as core/dropout.h defines it.

PyTorch has no unsigned arithmetic, so the words are held in signed types, whose sums and products wrap alike.
"""

import struct

import torch
from torch import Tensor

from attune._geometry import require
from attune._options import Options

_INCREMENT = 0x9E3779B97F4A7C15
# The shifts, and the factors between them.
_MIXES = {
    torch.int64: ((30, 27, 31), (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)),
    torch.int32: ((16, 15, 16), (0x7FEB352D, 0x846CA68B)),
}


def with_seed(options: Options, device: torch.device) -> Options:
    """An ordinary random tensor is drawn again by a graph's replay, and repeated by a checkpoint's rerun."""
    share = options.get("dropout")
    if not share:
        return options
    require(0 < share < 1, "dropout's probability must be at least 0, and below 1")
    if options.get("dropout_seed") is not None:
        return options
    return options | {"dropout_seed": torch.randint(2**63 - 1, (2,), dtype=torch.int64, device=device)}


def _signed(word: int, bits: int) -> int:
    return word - (word >> (bits - 1) << bits)


def _mix(words: Tensor) -> Tensor:
    bits = torch.iinfo(words.dtype).bits
    shifts, factors = _MIXES[words.dtype]
    for shift, factor in zip(shifts, (*factors, 1), strict=True):
        words = (words ^ ((words >> shift) & (2 ** (bits - shift) - 1))) * _signed(factor, bits)
    return words


def dropped(share: float, seed: Tensor, batch: int, heads: int, queries: int, keys: int) -> Tensor:
    """bool [batch, heads, queries, keys], where the sequences and the heads count from 0."""

    def up_to(count: int) -> Tensor:
        return torch.arange(count, dtype=torch.int32, device=seed.device)

    state = _mix(_mix(_mix(seed[:1] + _signed(_INCREMENT, 64)) + seed[1:]) + up_to(batch))[
        :, None, None, None
    ]
    low, high = state.int(), (state >> 32).int()
    query_words = _mix(_mix(low + up_to(queries)[:, None]) + high + up_to(heads)[:, None, None]) | 1
    key_words = _mix(_mix(high + up_to(keys)) ^ low) | 1
    bound = int(struct.unpack("f", struct.pack("f", share))[0] * 2**32)
    # Flipping the top bit of both sides makes a signed comparison an unsigned one.
    return (query_words * key_words) ^ -(2**31) < bound - 2**31
