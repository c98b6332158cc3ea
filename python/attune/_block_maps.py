"""Makes a block map of FlexAttention's BlockMask, on the device and without waiting for it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from attune._geometry import require

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

    from attune._tracing import Function

HIDDEN, PARTIAL, FULL = range(3)
_LEAST_BLOCK, _MOST_BLOCK = 32, 2**20


class BlockMap(NamedTuple):
    states: Tensor  # uint8 [batch or 1, heads or 1, blocks of queries, blocks of keys]
    size: tuple[int, int]
    # The BlockMask's own states, if some block of `states` lies across two of its blocks.
    exact_states: Tensor | None


class _Entry(NamedTuple):
    block_map: BlockMap
    stamp: tuple[Any, ...]
    sources: list[Tensor]  # Holding them keeps their ids from being used again.


_converted: WeakKeyDictionary[BlockMask, _Entry] = WeakKeyDictionary()


def _lists(mask: BlockMask) -> list[tuple[int, Tensor, Tensor]]:
    lists = [(PARTIAL, mask.kv_num_blocks, mask.kv_indices)]
    if mask.full_kv_num_blocks is not None and mask.full_kv_indices is not None:
        lists.append((FULL, mask.full_kv_num_blocks, mask.full_kv_indices))
    return lists


def _states(mask: BlockMask) -> Tensor:
    """An entry past its row's count, or outside the keys, goes to a spare column on either side."""
    columns = -(-mask.seq_lengths[1] // mask.BLOCK_SIZE[1])
    rows = torch.broadcast_shapes(*(counts.shape for _, counts, _ in _lists(mask)))
    require(len(rows) <= 3, "a BlockMask has at most a batch, heads, and blocks of queries and of keys")
    states = mask.kv_indices.new_zeros((*rows, columns + 2), dtype=torch.uint8)
    for state, counts, indices in _lists(mask):
        listed = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
        places = (indices.clamp(-1, columns).long() + 1) * listed
        states.scatter_(-1, places.expand(*rows, -1), state)
    return states[(None,) * (3 - len(rows))][..., 1:-1].contiguous()


def _reblocked(states: Tensor, axis: int, tokens: int, old: int, new: int) -> Tensor:
    """A new block is hidden or full only if all the old ones under it are."""
    if old == new:
        return states
    starts = torch.arange(0, tokens, new, device=states.device)
    last = ((starts + new).clamp(max=tokens) - 1) // old
    under = starts[:, None] // old + torch.arange((new + old - 2) // old + 1, device=states.device)
    under = torch.minimum(under, last[:, None])
    least, most = (
        states.index_select(axis, under.flatten()).unflatten(axis, under.shape).aminmax(dim=axis + 1)
    )
    return torch.where(least == most, least, PARTIAL)


def _convert(mask: BlockMask) -> BlockMap:
    exact = states = _states(mask)
    rows = -(-mask.seq_lengths[0] // mask.BLOCK_SIZE[0])
    require(exact.shape[2] >= rows, f"the BlockMask has {exact.shape[2]} blocks of queries, and needs {rows}")
    states = states[:, :, :rows]
    queries, keys = (max(math.gcd(size, _MOST_BLOCK), _LEAST_BLOCK) for size in mask.BLOCK_SIZE)
    for axis, tokens, old, new in zip(
        (2, 3), mask.seq_lengths, mask.BLOCK_SIZE, (queries, keys), strict=True
    ):
        states = _reblocked(states, axis, tokens, old, new)
    is_exact = all(size % _LEAST_BLOCK == 0 for size in mask.BLOCK_SIZE)
    return BlockMap(states, (queries, keys), None if is_exact else exact)


def block_map_of(mask: BlockMask) -> BlockMap:
    """It is kept until PyTorch counts a write to one of the lists.

    Nothing counts the writes to a tensor of inference mode, or those between a graph's replays.
    """
    sources = [tensor for _, *tensors in _lists(mask) for tensor in tensors]
    device = sources[0].device
    on_gpu = device.type == "cuda"
    if any(tensor.is_inference() for tensor in sources) or (
        on_gpu and torch.cuda.is_current_stream_capturing()
    ):
        return _convert(mask)
    stamp = (
        [(id(tensor), tensor._version) for tensor in sources],
        tuple(mask.BLOCK_SIZE),
        tuple(mask.seq_lengths),
        on_gpu and torch._C._cuda_getCurrentRawStream(device.index),
        torch.is_inference_mode_enabled(),
    )
    entry = _converted.get(mask)
    if entry is None or entry.stamp != stamp:
        entry = _converted[mask] = _Entry(_convert(mask), stamp, sources)
    return entry.block_map


def with_exact_blocks(mask: BlockMask, states: Tensor) -> Function:
    """The whole mask, for kernels whose blocks lie across its own. They hold b and h to a shared axis."""
    block_queries, block_keys = mask.BLOCK_SIZE

    def mask_mod(b: Any, h: Any, q: Any, k: Any) -> Any:
        state = states[b, h, q // block_queries, k // block_keys]
        return (state > 1) | ((state > 0) & mask.mask_mod(b, h, q, k))

    return mask_mod
