"""Finds the sequences that a Transformers model has packed in one row, when it also has a cache.

Transformers finds them by their positions, but only without a cache, and a model makes a cache by default. A
mask function is not shown the positions, and some models do not pass them to the attention function. So this
wraps the one function that sees them for every model, `masking_utils._preprocess_mask_arguments`.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

_preprocess = masking_utils._preprocess_mask_arguments
# Some models pass them by name, and the cache's name depends on the version of Transformers.
_FIRST_PARAMETERS = list(inspect.signature(_preprocess).parameters)[:5]


class Packing(Tensor):
    """Stands in for the absent padding mask, which is how it reaches `make_mask`.

    It is [batch, keys], and keeps every key. `starts` has that shape too: where each key's sequence begins.
    """

    starts: Tensor


def can_read(tensor: Tensor) -> bool:
    """Whether Python may branch on its values."""
    return not is_tracing(tensor)


def _refuse_to_continue(cache: Any, cached: int | Tensor) -> None:
    """The positions of later tokens do not say which of the cache's keys are their own sequence's."""
    if getattr(cache, "attune_is_packed", False):
        if cached > 0:
            raise NotImplementedError(
                "attune cannot continue from a cache that holds packed sequences: give each its own row"
            )
        cache.attune_is_packed = False


def _find_packing(positions: Tensor, cached: int | Tensor, keys: int) -> Packing | None:
    """A sequence begins where the position falls, or is 0 again. One that only jumps ahead goes on."""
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
    packing: Packing = torch.ones_like(begins).as_subclass(Packing)
    packing.starts = (begins * torch.arange(keys, device=begins.device)).cummax(1).values
    return packing


def _preprocess_with_packing(*args: Any, **kwargs: Any) -> Any:
    found = _preprocess(*args, **kwargs)
    config, inputs_embeds, _, cache, position_ids = (
        args[index] if index < len(args) else kwargs[name] for index, name in enumerate(_FIRST_PARAMETERS)
    )
    if config._attn_implementation != "attune" or cache is None or found[0]:
        return found
    finished, padding, sequence_ids, q_length, kv_length, q_offset, kv_offset = found
    _refuse_to_continue(cache, q_offset)
    # As in Transformers, a row that has a padding mask is one sequence.
    if padding is None and position_ids is not None and position_ids.dim() == 2 and q_length > 1:
        positions = position_ids.to(inputs_embeds.device).expand(len(inputs_embeds), -1)
        padding = _find_packing(positions, q_offset, kv_offset + kv_length)
        if padding is not None:
            cache.attune_is_packed = True
    return finished, padding, sequence_ids, q_length, kv_length, q_offset, kv_offset


def watch_positions() -> None:
    """Models with any other attention implementation are not affected."""
    masking_utils._preprocess_mask_arguments = _preprocess_with_packing
