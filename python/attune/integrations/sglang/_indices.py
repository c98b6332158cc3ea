"""Builds a step's page tables and tree masks on the device.

These are Triton kernels, as SGLang's own are. Under a graph PyTorch's operations would have to touch every
sequence's whole context, whatever its length. No argument but the constants is specialized on, so the
kernels that start-up compiles serve every step.
"""

# mypy: disable-error-code="misc, no-untyped-def"

import inspect

import torch
import triton
import triton.language as tl
from torch import Tensor

from attune import Options
from attune.integrations.sglang._sequences import Sequences

_BLOCK = 1024
_MOST_PROGRAMS_FOR_A_SEQUENCE = 16
_NO_WINDOW = 2**30


def _kernel(function):
    names = [name for name in inspect.signature(function).parameters if name.islower()]
    return triton.jit(function, do_not_specialize=names)


def _grid(result: Tensor) -> tuple[int, int]:
    return len(result), min(triton.cdiv(result.shape[1], _BLOCK), _MOST_PROGRAMS_FOR_A_SEQUENCE)


@_kernel
def _fill_page_table(
    table,
    width,
    req_to_token,
    row_stride,
    rows,
    query_starts,
    key_lengths,
    branches,
    branch_room,
    drafted,
    window,
    window_slots,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    sequence = tl.program_id(0)
    keys = tl.load(key_lengths + sequence)
    queries = tl.load(query_starts + sequence + 1) - tl.load(query_starts + sequence)
    row = req_to_token + tl.load(rows + sequence // branches) * row_stride
    end = tl.minimum((keys + PAGE - 1) // PAGE, width)
    first = tl.maximum(keys - queries - window, 0) // PAGE + tl.program_id(1) * BLOCK
    while first < end:
        page = first + tl.arange(0, BLOCK)
        key = page * PAGE
        entry = tl.where(key < keys - drafted, key, key + sequence % branches * branch_room)
        slot = tl.load(row + entry, mask=page < end, other=0)
        if window_slots is not None:
            slot = tl.load(window_slots + slot).to(tl.int32)
        tl.store(table + sequence.to(tl.int64) * width + page, slot // PAGE, mask=page < end)
        first += tl.num_programs(1) * BLOCK


def page_table(
    sequences: Sequences, req_to_token: Tensor, page: int, window: int | None, window_slots: Tensor | None
) -> Tensor:
    """A block table, of which only the entries that the step reads are written.

    Keys keep their positions behind a window, as invariant numerics need. `window_slots` maps the slots of
    `req_to_token` to those of the window layers' pool.
    """
    table = req_to_token.new_empty(len(sequences.key_lengths), triton.cdiv(sequences.most_keys, page))
    _fill_page_table[_grid(table)](
        table,
        table.shape[1],
        req_to_token,
        req_to_token.stride(0),
        sequences.rows,
        sequences.query_starts,
        sequences.key_lengths,
        *sequences.branches,
        _NO_WINDOW if window is None else window,
        window_slots,
        PAGE=page,
        BLOCK=_BLOCK,
    )
    return table


@_kernel
def _fill_tree_mask(mask, width, trees, depths, key_lengths, nodes, window, BLOCK: tl.constexpr):
    sequence = tl.program_id(0)
    keys = tl.load(key_lengths + sequence)
    prefix = keys - nodes
    tree, depth = trees + sequence * nodes * nodes, depths + sequence * nodes
    end = tl.minimum((nodes * keys + 7) // 8, width)
    first = tl.program_id(1) * BLOCK
    while first < end:
        byte = first + tl.arange(0, BLOCK)
        packed = tl.zeros([BLOCK], tl.int32)
        for bit in tl.static_range(8):
            query = tl.minimum((byte * 8 + bit) // keys, nodes - 1)
            # A key before the tree has a negative node, which also serves as its depth.
            node = (byte * 8 + bit) % keys - prefix
            in_tree = node >= 0
            is_ancestor = tl.load(tree + query * nodes + node, mask=in_tree, other=1) != 0
            key_depth = tl.where(in_tree, tl.load(depth + node, mask=in_tree, other=0), node)
            in_window = tl.load(depth + query) - key_depth <= window
            packed |= (is_ancestor & in_window).to(tl.int32) << bit
        tl.store(mask + sequence * width + byte, packed.to(tl.uint8), mask=byte < end)
        first += tl.num_programs(1) * BLOCK


def tree_mask(sequences: Sequences, trees: Tensor, window: int | None) -> Options:
    """From bool [sequences, nodes, nodes], in which a node's row has itself and its ancestors.

    The window is part of the mask, since it counts from a node's depth and not from its place in the cache.
    """
    count, nodes, _ = trees.shape
    width = triton.cdiv(nodes * sequences.most_keys, 8)
    mask = trees.new_empty(count, width, dtype=torch.uint8)
    depths = trees.sum(2, dtype=torch.int32) - 1
    _fill_tree_mask[_grid(mask)](
        mask,
        width,
        trees.view(torch.uint8),
        depths,
        sequences.key_lengths,
        nodes,
        _NO_WINDOW if window is None else window,
        BLOCK=_BLOCK,
    )
    offsets = torch.arange(0, mask.numel(), width, dtype=torch.int32, device=mask.device)
    return {"tree_mask": mask.view(-1), "tree_mask_offsets": offsets}
