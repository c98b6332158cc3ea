"""Tree masks, from booleans to the bits that the kernels read."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import pad

from attune._geometry import require


def pack_tree_mask(masks: Sequence[Tensor] | Tensor) -> tuple[Tensor, Tensor]:
    """`tree_mask` and `tree_mask_offsets`, from each sequence's bool [queries, keys]. True shows a key."""
    require(
        len(masks) > 0 and all(mask.dim() == 2 and mask.dtype == torch.bool for mask in masks),
        "each sequence needs a bool mask, [queries, keys]",
    )
    by_byte = [pad(mask.flatten(), (0, -mask.numel() % 8)).view(-1, 8) for mask in masks]
    device = by_byte[0].device
    bits = (torch.cat(by_byte) << torch.arange(8, dtype=torch.uint8, device=device)).sum(1, dtype=torch.uint8)
    offsets = [0, *accumulate(len(mask) for mask in by_byte[:-1])]
    return bits, torch.tensor(offsets, dtype=torch.int32, device=device)
