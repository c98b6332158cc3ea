"""PyTorch's FlexAttention interface. docs/functions.md is its manual."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from attune._attention import Inputs, evaluate
from attune._autograd import requiring_gradients
from attune._block_maps import block_map_of, with_exact_blocks
from attune._geometry import new_lse, require
from attune._options import Options
from attune._tracing import Function, trace_functions

if TYPE_CHECKING:
    from collections.abc import Mapping

    from torch.nn.attention.flex_attention import AuxRequest, BlockMask

Numerics = Literal["fast", "invariant"]


def _default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def trace(
    score_mod: Function | None = None,
    mask_mod: Function | None = None,
    block_mask: BlockMask | None = None,
    *,
    device: torch.device | str | None = None,
) -> Options:
    """FlexAttention's functions and BlockMask, as keywords for `attention` and `Plan`.

    Those are the texts `score_mod` and `mask_mod`, what they capture as `captured`, `floats` and `ints`, and
    `block_map` with `block_size`. Any that would change nothing is left out. `device` is that of the call: by
    default the BlockMask's, or else the GPU if there is one.
    """
    if block_mask is None:
        return trace_functions(score_mod, mask_mod, torch.device(device or _default_device()))
    require(mask_mod is None, "give mask_mod or block_mask, not both: a BlockMask has its own mask_mod")
    states, size, exact_states = block_map_of(block_mask)
    mask_mod = block_mask.mask_mod if exact_states is None else with_exact_blocks(block_mask, exact_states)
    options = trace_functions(score_mod, mask_mod, states.device if device is None else torch.device(device))
    options["block_map"], options["block_size"] = states, size
    return options


def _check_tensors(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    require(
        query.dim() == key.dim() == value.dim() == 4,
        "query, key and value must be [batch, heads, tokens, dim]",
    )
    if not {len(key), len(value)} <= {1, len(query)}:
        raise ValueError(f"attune: key and value must have a batch of 1, or the query's {len(query)}")
    if query.shape[1] != key.shape[1] and not enable_gqa:
        raise ValueError(
            f"attune: query has {query.shape[1]} heads and key {key.shape[1]}, which needs enable_gqa=True"
        )


def _limits_blocks(block_mask: BlockMask, query: Tensor, key: Tensor) -> bool:
    """FlexAttention's stand-in for no BlockMask has one huge block, and no lengths."""
    if tuple(block_mask.BLOCK_SIZE) == (2**30, 2**30) and tuple(block_mask.seq_lengths) == (1, 1):
        return False
    if tuple(block_mask.seq_lengths) != (query.shape[2], key.shape[2]):
        raise ValueError(
            f"attune: block_mask is for {block_mask.seq_lengths[0]} queries and {block_mask.seq_lengths[1]} "
            f"keys, and the call has {query.shape[2]} and {key.shape[2]}"
        )
    return True


def _tokens_first(tensor: Tensor, batch: int) -> Tensor:
    if torch.is_autocast_enabled(tensor.device.type):
        tensor = tensor.to(torch.get_autocast_dtype(tensor.device.type))
    if tensor.shape[0] == 1 and batch != 1:
        tensor = tensor.expand(batch, -1, -1, -1)
    return tensor.transpose(1, 2)


def _largest_scores_option(
    inputs: Inputs, options: Options, invariant: bool | None
) -> tuple[Tensor, Options]:
    """Gives their tensor, and the call's options. A call with a backward pass cannot write them itself."""
    largest = new_lse(inputs[0])
    writing = options | Options(largest_scores=largest)
    if not requiring_gradients(inputs):
        return largest, writing
    with torch.no_grad():
        evaluate(inputs, writing, False, invariant=invariant)
    return largest, options


def _flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function | None,
    mask_mod: Function | None,
    block_mask: BlockMask | None,
    scale: float | None,
    enable_gqa: bool,
    return_lse: bool,
    return_aux: AuxRequest | None,
    numerics: Numerics | None,
) -> Any:
    _check_tensors(query, key, value, enable_gqa)
    require(not return_lse or return_aux is None, "give return_lse or return_aux, not both")
    require(numerics in (None, "fast", "invariant"), "numerics must be 'fast', 'invariant' or None")
    if block_mask is not None and not _limits_blocks(block_mask, query, key):
        mask_mod, block_mask = mask_mod or block_mask.mask_mod, None
    options = trace(score_mod, mask_mod, block_mask, device=query.device)
    options["scale"] = scale
    q, k, v = (_tokens_first(tensor, len(query)) for tensor in (query, key, value))
    invariant = None if numerics is None else numerics == "invariant"
    with_lse, largest = return_lse if return_aux is None else return_aux.lse, None
    if return_aux is not None and return_aux.max_scores:
        largest, options = _largest_scores_option((q, k, v), options, invariant)
    # As in FlexAttention, the result's heads and tokens lie in memory in the order of the query's.
    out, lse = evaluate((q, k, v), options, with_lse, None, invariant, query.stride(1) > query.stride(2))
    out = out.transpose(1, 2)
    if return_aux is None:
        return (out, lse) if return_lse else out
    # This module takes a second to import, and whoever made the request has done so.
    from torch.nn.attention.flex_attention import AuxOutput

    return out, AuxOutput(lse=lse if with_lse else None, max_scores=largest)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Mapping[str, object] | None = None,
    *,
    return_aux: AuxRequest | None = None,
    mask_mod: Function | None = None,
    numerics: Numerics | None = None,
) -> Any:
    """`torch.nn.attention.flex_attention.flex_attention`, which needs no `torch.compile` to be fast.

    query, key and value are [batch, heads, tokens, dim], and key and value may have a batch of 1.
    kernel_options are for Triton's kernels, and are ignored. The last two keywords are attune's own:

    mask_mod: a mask with no BlockMask. The kernels find the blocks to skip from its arithmetic.
    numerics: "fast" or "invariant", in place of the process's setting.
    """
    call = (
        torch.compiler.disable(_flex_attention) if torch.compiler.is_dynamo_compiling() else _flex_attention
    )
    return call(
        query,
        key,
        value,
        score_mod,
        mask_mod,
        block_mask,
        scale,
        enable_gqa,
        return_lse,
        return_aux,
        numerics,
    )
