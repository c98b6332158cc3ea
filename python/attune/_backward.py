"""The backward operator's body."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from attune import _native
from attune._geometry import lse_shape, out_dtype, out_shape, require_dtype, require_shape
from attune._options import Options
from attune._settings import settings


class BackwardTensors(NamedTuple):
    """d_sinks and delta are float32. d_bias has the bias's shape and type."""

    # Written.
    d_q: Tensor
    d_k: Tensor
    d_v: Tensor
    d_bias: Tensor | None
    d_sinks: Tensor | None
    delta: Tensor | None
    # Read.
    d_out: Tensor
    d_lse: Tensor | None
    out: Tensor
    lse: Tensor
    q: Tensor
    k: Tensor
    v: Tensor


def _check(call: BackwardTensors) -> None:
    q, k, v = call.q, call.k, call.v
    for names, shape, dtype in (
        (("d_q",), q.shape, q.dtype),
        (("d_k",), k.shape, k.dtype),
        (("d_v",), v.shape, v.dtype),
        (("out", "d_out"), out_shape(q, k, v), out_dtype(q)),
        (("lse", "d_lse", "delta"), lse_shape(q), torch.float32),
    ):
        for name in names:
            if (tensor := getattr(call, name)) is not None:
                require_dtype(name, tensor, dtype)
                require_shape(name, tensor, *shape)


def _launch(call: BackwardTensors, invariant: bool, options: Options) -> None:
    _native.backward(call, invariant, options, settings.backward_workspace_bytes)


class _Sizes(NamedTuple):
    batch: int
    heads_q: int
    heads_kv: int
    mask_width: int


class _Part(NamedTuple):
    """Some of a call's sequences and KV heads, whose gradients do not depend on the others."""

    sequences: slice
    heads_kv: slice
    heads_q: slice


def _parts(sizes: _Sizes, is_dense: bool, scores_bytes: int) -> Iterator[_Part]:
    """Only the device knows where packed sequences lie, so those are divided by heads alone."""
    # The sum over a part's rows, and the running total, together take as much again.
    room_bytes = settings.backward_workspace_bytes // 2
    least = 1 if is_dense else sizes.batch
    head_bytes = max(scores_bytes * least // (sizes.batch * sizes.heads_kv), 1)
    heads = min(max(room_bytes // head_bytes, 1), sizes.heads_kv)
    sequences = max(room_bytes // (head_bytes * sizes.heads_kv), least)
    group = sizes.heads_q // sizes.heads_kv
    for first, head in product(range(0, sizes.batch, sequences), range(0, sizes.heads_kv, heads)):
        yield _Part(
            slice(first, first + sequences),
            slice(head, head + heads),
            slice(head * group, (head + heads) * group),
        )


def _place_in_bias(bias: Tensor, part: _Part) -> Tensor:
    """`bias` has four axes. One along which it repeats is left whole."""
    batch, heads = bias.shape[:2]
    return bias[part.sequences if batch > 1 else slice(1), part.heads_q if heads > 1 else slice(1)]


def _with_four_axes(bias: Tensor) -> Tensor:
    return bias[(None,) * (4 - bias.dim())]


def _tensors_of(call: BackwardTensors, part: _Part) -> BackwardTensors:
    taken = {}
    for names, heads, is_packed in (
        ("k v d_k d_v", part.heads_kv, call.k.dim() == 3),
        ("q out d_q d_out lse d_lse delta", part.heads_q, call.q.dim() == 3),
    ):
        for name in names.split():
            if (tensor := getattr(call, name)) is not None:
                taken[name] = (tensor if is_packed else tensor[part.sequences])[..., heads, :]
    return call._replace(**taken)


def _options_of(options: Options, sizes: _Sizes, is_packed: bool, part: _Part) -> Options:
    taken: dict[str, Any] = dict(options)
    if options.get("dropout"):
        taken["dropout_first_head"] = (options.get("dropout_first_head") or 0) + part.heads_q.start
    for name in ("seqlens_k", "starts_k", "key_mask", "tree_mask_offsets", "dropout_sequence_ids"):
        if taken.get(name) is not None:
            taken[name] = taken[name][part.sequences]
    if (slopes := options.get("alibi_slopes")) is not None:
        slopes = _native.broadcast("alibi_slopes", slopes, (sizes.batch, sizes.heads_q))
        taken["alibi_slopes"] = slopes[part.sequences, part.heads_q]
    if (sinks := options.get("sinks")) is not None:
        taken["sinks"] = sinks[part.heads_q]
    if (bias := options.get("bias")) is not None and bias.dim() > 0:
        bias = _place_in_bias(_with_four_axes(bias), part)
        taken["bias"] = bias[0] if is_packed else bias
    return cast(Options, taken)


def _launch_in_parts(
    call: BackwardTensors, d_bias: Tensor, sizes: _Sizes, invariant: bool, options: Options
) -> None:
    """The kernels write a float for every score. Each part's are summed over the axes that the bias lacks."""
    q, width = call.q, sizes.mask_width
    if options.get("dropout") and options.get("dropout_sequence_ids") is None:
        ids = torch.arange(sizes.batch, dtype=torch.int32, device=q.device)
        options = options | {"dropout_sequence_ids": ids}
    d_bias = _with_four_axes(d_bias)
    d_bias[..., width:] = 0
    if call.d_sinks is not None:
        call.d_sinks.zero_()

    def scores_of(part: _Part) -> Tensor:
        tensors = _tensors_of(call, part)
        scores = q.new_empty(*tensors.lse.shape, width, dtype=torch.float32)
        d_sinks = None if call.d_sinks is None else torch.empty_like(call.d_sinks[part.heads_q])
        tensors = tensors._replace(d_bias=scores, d_sinks=d_sinks)
        _launch(tensors, invariant, _options_of(options, sizes, q.dim() == 3, part))
        if call.d_sinks is not None and d_sinks is not None:
            call.d_sinks[part.heads_q] += d_sinks
        return _with_four_axes(scores)

    parts_by_place: dict[int, list[_Part]] = {}
    parts = list(_parts(sizes, q.dim() == call.k.dim() == 4, call.lse.numel() * width * 4))
    # In a part, functions and block maps would count the sequences and the heads from 0 again.
    if any(options.get(name) is not None for name in ("score_mod", "mask_mod", "block_map")):
        parts = [_Part(slice(0, sizes.batch), slice(0, sizes.heads_kv), slice(0, sizes.heads_q))]
    for part in parts:
        parts_by_place.setdefault(int(_place_in_bias(d_bias, part).storage_offset()), []).append(part)
    for first, *others in parts_by_place.values():
        place = _place_in_bias(d_bias, first)[..., :width]
        total = scores_of(first).sum_to_size(place.shape)
        for part in others:
            total += scores_of(part).sum_to_size(place.shape)
        place.copy_(total)
        del total


def launch_backward(call: BackwardTensors, invariant: bool, options: Options) -> None:
    for name, tensor in call._asdict().items():
        if tensor is not None and tensor.device != call.q.device:
            raise ValueError(f"attune: {name} is on {tensor.device}, and q is on {call.q.device}")
    sizes = _Sizes._make(_native.sizes(call.q, call.k, call.v, options))
    _check(call)
    if sizes.batch == 0 or call.q.numel() == 0:
        for gradient in (call.d_q, call.d_k, call.d_v, call.d_bias, call.d_sinks, call.delta):
            if gradient is not None:
                gradient.zero_()
    elif call.d_bias is None:
        _launch(call, invariant, options)
    else:
        _launch_in_parts(call, call.d_bias, sizes, invariant, options)
