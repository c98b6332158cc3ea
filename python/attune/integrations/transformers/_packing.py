"""Finds the sequences that a Transformers model has packed in one row, when it also has a cache.

Transformers finds them by their positions, but only without a cache, and a model makes a cache by default. A
mask function is shown neither the positions nor the cache, and some models do not pass the positions to the
attention function. So this wraps the one function that sees both for every model,
`masking_utils._preprocess_mask_arguments`.
"""

import inspect
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from attune._plans import may_serve_mask_functions

_preprocess = masking_utils._preprocess_mask_arguments
# Some models pass them by name, and the cache's name depends on the version of Transformers.
_FIRST_PARAMETERS = list(inspect.signature(_preprocess).parameters)[:5]
# Older versions give mask functions indices, and lack these.
_remap: Any = getattr(masking_utils, "remap_positions_for_packed_sequence", None)
_pad_spans: Any = getattr(masking_utils, "maybe_pad_block_sequence_ids", None)


@dataclass(eq=False)
class MaskOrigin:
    """What a mask was made from. The mask carries it to each layer's attention function."""

    padding: Tensor | None = None  # The caller's `attention_mask`.
    cache: Any = None
    # The keys that are in use, with this call's and any that `Pattern.dropped` puts back.
    filled: int | Tensor | None = None
    # If the positions restart: where each key's sequence begins, as [batch, keys].
    starts: Tensor | None = None
    # In a compiled model with no cache: the number of each token's sequence, its position there, and the
    # number of its span of mutual attention. All are [batch, tokens].
    sequence_ids: Tensor | None = None
    positions: Tensor | None = None
    spans: Tensor | None = None
    width: int | None = None  # The keys that the mask was made for.
    # The lengths that an earlier layer has checked, for `given_sequences`.
    checked: dict[object, Any] = field(default_factory=dict)


def can_read(tensor: Tensor) -> bool:
    """Whether Python may branch on its values."""
    return not is_tracing(tensor)


def _refuse_to_continue(cache: Any, cached: int | Tensor) -> None:
    """The positions of later tokens do not say which of the cache's keys are their own sequence's."""
    if not getattr(cache, "attune_is_packed", False):
        return
    message = "attune cannot continue from a cache that holds packed sequences: give each its own row"
    if isinstance(cached, Tensor) and not can_read(cached):
        torch._assert_async(cached == 0, message)
    elif cached > 0:
        raise NotImplementedError(message)
    cache.attune_is_packed = False


def _find_starts(positions: Tensor, cached: int | Tensor, keys: int) -> Tensor | None:
    """A sequence begins where the position falls, or is 0 again. One that only jumps ahead goes on.

    A call's first token always continues the cache, whose positions are not known.
    """
    begins = (positions[:, 1:] < positions[:, :-1]) | (positions[:, 1:] == 0)
    if not can_read(begins):
        torch._assert_async(
            ~begins.any(), "attune: in a compiled or captured model, packed sequences need use_cache=False"
        )
        return None
    if not begins.any():
        return None
    before = int(cached) + 1
    begins = pad(begins, (before, keys - before - begins.shape[1]))
    return (begins * torch.arange(keys, device=begins.device)).cummax(1).values


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _has_function_kernels() -> bool:
    """A compiled call cannot turn to a dense bias once it finds its kernel missing."""
    return may_serve_mask_functions()


def _takes_over_packing(config: Any) -> bool:
    """Transformers would put the sequences in the mask function, which cannot be traced in a compiled model.

    Chunks stay there, since they count from each sequence's positions.
    """
    has_chunks = getattr(config, "attention_chunk_size", None) is not None
    return torch.compiler.is_compiling() and not has_chunks and _has_function_kernels()


def _carrier(origin: MaskOrigin, inputs_embeds: Tensor, keys: int) -> Tensor:
    """The origin reaches `make_mask` on a view of the padding mask, or on a stand-in that keeps every key."""
    padding = origin.padding
    if padding is None:
        padding = inputs_embeds.new_ones(len(inputs_embeds), keys, dtype=torch.bool)
    carrier = padding.view(padding.shape)
    carrier.attune_origin = origin  # type: ignore[attr-defined]
    return carrier


def _preprocess_with_packing(*args: Any, **kwargs: Any) -> Any:
    found = _preprocess(*args, **kwargs)
    config, inputs_embeds, _, cache, position_ids = (
        args[index] if index < len(args) else kwargs[name] for index, name in enumerate(_FIRST_PARAMETERS)
    )
    if config._attn_implementation != "attune" or found[0]:
        return found
    finished, padding, sequence_ids, q_length, kv_length, q_offset, kv_offset = found
    if cache is None:
        if sequence_ids is None or q_length != kv_length or not _takes_over_packing(config):
            return found
        origin = MaskOrigin(sequence_ids=sequence_ids, positions=position_ids.expand_as(sequence_ids))
        return (
            finished,
            _carrier(origin, inputs_embeds, kv_length),
            None,
            q_length,
            kv_length,
            q_offset,
            kv_offset,
        )
    _refuse_to_continue(cache, q_offset)
    if padding is not None and not isinstance(padding, Tensor):
        return found  # It is a mask that attune made ahead of the model.
    origin = MaskOrigin(padding, cache, q_offset + q_length - kv_offset)
    # As in Transformers, a row that has a padding mask is one sequence.
    if padding is None and position_ids is not None and position_ids.dim() == 2 and q_length > 1:
        positions = position_ids.to(inputs_embeds.device).expand(len(inputs_embeds), -1)
        origin.starts = _find_starts(positions, q_offset, kv_offset + kv_length)
        if origin.starts is not None:
            cache.attune_is_packed = True
    carrier = _carrier(origin, inputs_embeds, kv_offset + kv_length)
    return finished, carrier, sequence_ids, q_length, kv_length, q_offset, kv_offset


def _set_spans_aside(
    block_sequence_ids: Tensor, attention_mask: Any, kv_length: int, kv_offset: int
) -> Tensor:
    """Spans go by index, and the rest of a packed mask by position, so `as_packed` must get them apart."""
    spans: Tensor = _pad_spans(block_sequence_ids, attention_mask, kv_length, kv_offset)
    origin = getattr(attention_mask, "attune_origin", None)
    if origin is None or origin.sequence_ids is None:
        return spans
    origin.spans = spans
    return torch.full_like(spans, -1)


def as_packed(allows: Any, origin: MaskOrigin) -> Any:
    """The mask function that Transformers would have made, if attune had not taken over the packing."""
    if _remap is not None:
        allows = _remap(allows, origin.positions)
    if origin.spans is not None:
        allows = masking_utils.or_masks(allows, masking_utils.blockwise_overlay(origin.spans))
    return masking_utils.and_masks(allows, masking_utils.packed_sequence_mask_function(origin.sequence_ids))


def watch_positions() -> None:
    """Models with any other attention implementation are not affected."""
    masking_utils._preprocess_mask_arguments = _preprocess_with_packing
    if _remap is not None:
        masking_utils.maybe_pad_block_sequence_ids = _set_spans_aside
