"""Packed sequences that a Transformers model's caller gives as `cu_seq_lens_q` and `cu_seq_lens_k`.

The kernels leave a row unwritten if no sequence has it, so the lengths are checked against the layer's
tokens. Where Python can read them, that waits for the device once for each mask, and not for each layer. In a
compiled or captured model the checks are assertions on the device.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from attune._geometry import require
from attune.integrations.transformers._packing import MaskOrigin, can_read


class Sequences(NamedTuple):
    """Bounds are int32: where each sequence starts among the counted tokens, and where the last ends."""

    bounds_q: Tensor
    bounds_k: Tensor
    longest_q: int
    longest_k: int
    # [batch, tokens]: the tokens that the bounds count. None stands for all of them.
    counted_q: Tensor | None = None
    counted_k: Tensor | None = None


def _expect(holds: Tensor, message: str) -> None:
    if can_read(holds):
        require(bool(holds), message)
    else:
        torch._assert_async(holds, f"attune: {message}")


def _check_bounds(name: str, bounds: Tensor, row_ends: Tensor, within_rows: bool) -> None:
    _expect((bounds[0] == 0) & (bounds.diff() >= 0).all(), f"{name} must start at 0, and never fall")
    _expect(
        bounds[-1] == row_ends[-1],
        f"{name} ends at {int(bounds[-1])}, and a layer has {int(row_ends[-1])} tokens"
        if can_read(bounds)
        else f"{name} must end at the number of tokens that a layer has",
    )
    if within_rows:
        _expect(
            (row_ends[:, None] == bounds).any(1).all(),
            f"{name} has a sequence that runs on into the next row, which this layer's mask does not allow",
        )


def _longest(name: str, bounds: Tensor, declared: int | Tensor | None, tokens: int) -> int:
    """The caller's figure counts only where the lengths cannot be read."""
    if can_read(bounds):
        return int(bounds.diff().max())
    if declared is None:
        return tokens
    _expect(bounds.diff().max() <= declared, f"a sequence is longer than {name}")
    return int(declared)


def _counted_tokens(end: Tensor, origin: MaskOrigin, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Lengths never count a static cache's free slots. As for FlashAttention, they may leave out padding."""
    if origin.padding is not None and origin.padding.shape == q.shape[:2]:
        counted = origin.padding.to(q.device, torch.bool) | (end == origin.padding.numel())
        return counted, pad(counted, (0, k.shape[1] - q.shape[1]))
    filled = k.shape[1] if origin.filled is None else origin.filled
    filled = filled.to(k.device) if isinstance(filled, Tensor) else filled
    counted_k = torch.arange(k.shape[1], device=k.device) < filled
    return q.new_ones(q.shape[:2], dtype=torch.bool), counted_k.expand(len(k), -1)


def _checked(extra: dict[str, Any], origin: MaskOrigin, q: Tensor, k: Tensor, by_row: bool) -> Sequences:
    bounds = torch.stack([extra[f"cu_seq_lens_{side}"].to(q.device, torch.int64) for side in "qk"])
    if by_row:
        counted = _counted_tokens(bounds[0, -1], origin, q, k)
    else:
        counted = q.new_ones(q.shape[:2], dtype=torch.bool), k.new_ones(k.shape[:2], dtype=torch.bool)
    # One tensor, so that one copy brings it all to the host.
    both = torch.cat([bounds, torch.stack([tokens.sum(1).cumsum(0) for tokens in counted])], 1)
    both = both.cpu() if can_read(both) else both
    (bounds_q, bounds_k), (ends_q, ends_k) = both[:, : -len(q)], both[:, -len(q) :]
    _check_bounds("cu_seq_lens_q", bounds_q, ends_q, by_row)
    _check_bounds("cu_seq_lens_k", bounds_k, ends_k, by_row)
    if can_read(both):
        is_packed = set(bounds_k.tolist()) != {0, *ends_k.tolist()}
    else:
        is_packed = len(bounds_k) != len(k) + 1
    if is_packed and origin.cache is not None:
        origin.cache.attune_is_packed = True
    return Sequences(
        bounds[0].int(),
        bounds[1].int(),
        _longest("max_length_q", bounds_q, extra.get("max_length_q"), len(q) * q.shape[1]),
        _longest("max_length_k", bounds_k, extra.get("max_length_k"), len(k) * k.shape[1]),
        *counted,
    )


def given_sequences(
    extra: dict[str, Any], origin: MaskOrigin, q: Tensor, k: Tensor, by_row: bool
) -> Sequences:
    """`by_row` says that the rows will stay, with `sequence_ids` in a mask, and not be flattened."""
    require(extra.get("cu_seq_lens_k") is not None, "cu_seq_lens_q needs cu_seq_lens_k")
    given = extra["cu_seq_lens_q"], extra["cu_seq_lens_k"]
    require(
        given[0].dim() == 1 and len(given[0]) > 1 and given[0].shape == given[1].shape,
        "cu_seq_lens_q and cu_seq_lens_k must both be [sequences + 1]",
    )
    if torch.compiler.is_compiling():
        return _checked(extra, origin, q, k, by_row)
    versions = tuple((id(bounds), 0 if bounds.is_inference() else bounds._version) for bounds in given)
    key = (versions, q.shape[:2], k.shape[:2], q.device, by_row, can_read(q))
    if key not in origin.checked:
        # Holding the tensors keeps their ids from being used again.
        origin.checked[key] = _checked(extra, origin, q, k, by_row), given
    sequences: Sequences = origin.checked[key][0]
    return sequences


def _ids_of(bounds: Tensor, counted: Tensor | None, tokens: Tensor) -> Tensor:
    """int32 [batch, tokens]. One that is not counted has the id of the token before it."""
    if counted is None:
        counted = tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    return torch.bucketize(counted.flatten().cumsum(0) - 1, bounds, right=True).int().view(counted.shape)


def sequence_ids(sequences: Sequences, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    return (
        _ids_of(sequences.bounds_q, sequences.counted_q, q),
        _ids_of(sequences.bounds_k, sequences.counted_k, k),
    )
