"""Masks that the kernels compute from a function and a block map, in memory that is linear in the tokens."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils._pytree import tree_map_only
from transformers import masking_utils

from attune._block_maps import FULL, HIDDEN, PARTIAL
from attune._options import Options
from attune._settings import settings
from attune._tracing import trace_functions

_BLOCK = 128  # The default `block_size`.
_SLAB_ELEMENTS = 2**24  # A block map is made from pieces of the mask of about this size.
_MOST_TENSORS = 6  # `keep_apart` needs the other two.
# These read no element. The compiler asks the last ones of every input.
_PROPERTIES = """shape ndim dtype device layout is_cuda is_cpu is_meta is_sparse is_nested requires_grad
    is_leaf is_mkldnn is_quantized grad grad_fn _base _version"""
_METHODS = """dim size numel __len__ is_floating_point is_inference
    is_conj is_neg _is_view stride storage_offset untyped_storage"""
_DESCRIBING = [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
_DESCRIBING += [getattr(Tensor, name) for name in _METHODS.split()]
_DESCRIBING += [vars(torch._C.TensorBase)["requires_grad"].__set__]  # Reentrant checkpointing copies it.


class FunctionMask(Tensor):
    """A model's dense mask, which is made only if the model itself reads it."""

    attune_options: Options
    attune_outline: Tensor  # One element, expanded: a plain tensor with the mask's shape, type and device.
    attune_make: Callable[[], Tensor]
    attune_dense: Tensor | None
    attune_version: int | None  # That of the dense mask when it was made. With none, attention reads that.

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], FunctionMask):
            outline = args[0].attune_outline
            if function in _DESCRIBING:
                return function(outline, *args[1:], **kwargs)
            if function in (Tensor.contiguous, Tensor.detach):
                return args[0]
            if function is Tensor.to and outline.to(*args[1:], **kwargs) is outline:
                return args[0]
        # Offloaded activations are copied with gradients off. A checkpointed layer is run again with that
        # copy, and must take the same path both times.
        is_offloaded = function in (Tensor.cpu, Tensor.copy_) and not torch.is_grad_enabled()
        args, kwargs = tree_map_only(
            FunctionMask, dense_from_now if is_offloaded else _dense_of, (args, kwargs)
        )
        return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, _types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """For those that pass by the above, as `torch.tensor` does."""
        args, kwargs = tree_map_only(FunctionMask, _dense_of, (args, kwargs or {}))
        return function(*args, **kwargs)


def _version_of(dense: Tensor) -> int | None:
    return None if torch.compiler.is_compiling() or dense.is_inference() else dense._version


def _dense_of(mask: FunctionMask) -> Tensor:
    if mask.attune_dense is None:
        mask.attune_dense = mask.attune_make()
        mask.attune_version = _version_of(mask.attune_dense)
    return mask.attune_dense


def dense_from_now(mask: FunctionMask) -> Tensor:
    dense = _dense_of(mask)
    mask.attune_version = None
    return dense


def function_options(mask: FunctionMask, q: Tensor, k: Tensor) -> Options | None:
    """None if the mask is for other tensors, or if the model may have written to it."""
    dense, outline = mask.attune_dense, mask.attune_outline
    if dense is not None and (mask.attune_version is None or _version_of(dense) != mask.attune_version):
        return None
    if outline.shape != (len(q), 1, q.shape[1], k.shape[1]) or outline.device != q.device:
        return None
    return {**mask.attune_options}


def _traced(request: dict[str, Any], device: torch.device) -> Options | None:
    """The offsets are captured numbers, so other lengths need no other kernel."""
    allows, q_offset, kv_offset = request["mask_function"], request["q_offset"], request["kv_offset"]
    padding = masking_utils.prepare_padding_mask(
        request.get("attention_mask"), request["kv_length"], kv_offset
    )

    def mask_mod(batch: Any, head: Any, query: Any, key: Any) -> Any:
        key = key + kv_offset
        allowed = allows(batch, head.new_zeros(()), query + q_offset, key)
        return allowed if padding is None else allowed & padding[batch, key]

    try:
        options = trace_functions(None, mask_mod, device)
    except Exception:
        # A model's function may do anything that tensors can. If it is at fault, the dense mask fails too.
        return None
    return options if len(options.get("captured") or ()) <= _MOST_TENSORS else None


def _any_by_block(flags: Tensor) -> Tensor:
    padded = pad(flags, (0, -flags.shape[3] % _BLOCK, 0, -flags.shape[2] % _BLOCK))
    return padded.reshape(len(flags), 1, padded.shape[2] // _BLOCK, _BLOCK, -1, _BLOCK).any(3).any(4)


def _states(some: Tensor, every: Tensor) -> Tensor:
    return torch.where(every, FULL, torch.where(some, PARTIAL, HIDDEN)).to(torch.uint8)


def _block_map(request: dict[str, Any]) -> Tensor:
    queries, rows = request["q_length"], []
    step = _BLOCK * max(_SLAB_ELEMENTS // (_BLOCK * request["batch_size"] * request["kv_length"]), 1)
    for start in range(0, queries, step):
        slab = {"q_offset": request["q_offset"] + start, "q_length": min(step, queries - start)}
        allowed = masking_utils.sdpa_mask(**request | slab)
        rows.append(_states(_any_by_block(allowed), ~_any_by_block(~allowed)))
    return torch.cat(rows, 2)


def function_mask(request: dict[str, Any], dtype: torch.dtype, make_dense: Callable[..., Tensor]) -> Tensor:
    """The dense mask of `request`, or a `FunctionMask` in its place. One query's mask is small already."""
    if request["q_length"] == 1 or torch.compiler.is_compiling():
        return make_dense(**request)
    request = {"q_offset": 0, "kv_offset": 0, "mask_function": masking_utils.causal_mask_function} | request
    for name in ("q_offset", "kv_offset"):
        # A static cache adds to its count in place, before the first layer attends.
        request[name] = request[name].clone() if isinstance(request[name], Tensor) else request[name]
    shape = request["batch_size"], 1, request["q_length"], request["kv_length"]
    outline = torch.zeros((), dtype=dtype, device=request.get("device", "cpu")).expand(shape)
    options = _traced(request, outline.device)
    if options is None:
        return make_dense(**request)
    mask = outline.as_subclass(FunctionMask)
    mask.attune_outline = outline
    mask.attune_options = options | Options(block_map=_block_map(request))
    mask.attune_make, mask.attune_dense = lambda: make_dense(**request), None
    return mask


def _ranges_by_block(ids: Tensor) -> tuple[Tensor, Tensor]:
    tokens = ids.shape[1]
    blocks = (tokens + _BLOCK - 1) // _BLOCK
    places = torch.arange(blocks * _BLOCK, device=ids.device).clamp(max=tokens - 1)
    by_block = ids[:, places].view(len(ids), 1, blocks, _BLOCK)
    return by_block.amin(3), by_block.amax(3)


def keep_apart(options: Options, ids_q: Tensor, ids_k: Tensor) -> None:
    """Lets a query see only the keys with its own id. Ids are int32 [batch, tokens], and not negative."""
    key_mask = options.get("key_mask")
    # A block map cannot go with a key mask, which invariant numerics need, to count keys from the first.
    if key_mask is not None and not settings.invariant:
        ids_k = ids_k.masked_fill(~key_mask[:, : ids_k.shape[1]], -1)
        key_mask = options["key_mask"] = None
    captured = [*(options.get("captured") or ()), ids_q, ids_k]
    text = f"t{len(captured) - 2}_i32[b, q] == t{len(captured) - 1}_i32[b, k]"
    if earlier := options.get("mask_mod"):
        definitions, semicolon, result = earlier.rpartition(";")
        text = f"{definitions}{semicolon}({result}) and {text}"
    options["mask_mod"], options["captured"] = text, captured
    if key_mask is not None:
        return
    low_q, high_q = (bound[..., :, None] for bound in _ranges_by_block(ids_q))
    low_k, high_k = (bound[..., None, :] for bound in _ranges_by_block(ids_k))
    states = _states((low_q <= high_k) & (low_k <= high_q), (low_q == high_k) & (low_k == high_q))
    others = options.get("block_map")
    options["block_map"] = states if others is None else torch.minimum(states, others)
