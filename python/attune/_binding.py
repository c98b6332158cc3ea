"""From a call's tensors to the addresses and strides of the C API's structs."""

from ctypes import Structure

import torch
from torch import Tensor

from attune import _runtime
from attune._description import DTYPES, int32
from attune._devices import Device
from attune._geometry import (
    CHUNK_CHANNELS,
    VECTOR_BYTES,
    Keys,
    Queries,
    kernel_channels,
    keys_of,
    queries_of,
    require,
    require_dtype,
    require_shape,
)
from attune._options import Options

_MOST_STREAMED_STRIDE_BYTES = 32 * 2**20


def _strides_bytes(tensor: Tensor) -> list[int]:
    """PyTorch gives an axis of one element any stride."""
    size = tensor.element_size()
    return [
        step * size if count > 1 else 0 for count, step in zip(tensor.shape, tensor.stride(), strict=True)
    ]


def _with_unit_stride(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _compact_copy(tensor: Tensor, channels: int) -> Tensor:
    """Rows that repeat are copied once, and zeros fill the further channels."""
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride()[:-1])]
    if channels == tensor.shape[-1]:
        return distinct.clone(memory_format=torch.contiguous_format)
    padded = tensor.new_zeros(*distinct.shape[:-1], channels)
    padded[..., : tensor.shape[-1]] = distinct
    return padded


def _addressable(
    device: Device, name: str, tensor: Tensor, written: bool, alignment: int
) -> tuple[int, list[int]]:
    """Copies only an input that the kernels cannot read where it lies."""
    *strides, last = _strides_bytes(tensor)
    misfit = tensor.data_ptr() % alignment or last != tensor.element_size()
    if (misfit or any(stride % alignment for stride in strides)) and tensor.numel() > 0:
        require(not written, f"{name} needs contiguous rows that are aligned to {alignment} bytes")
        tensor = _compact_copy(tensor, tensor.shape[-1])
        strides = _strides_bytes(tensor)[:-1]
    return device.address(tensor, written), strides


def rows(device: Device, name: str, tensor: Tensor, written: bool = False) -> Structure:
    """[batch, tokens, heads, channels], or packed. A head size that no kernel has goes through a copy."""
    channels = tensor.shape[-1]
    if kernel_channels(channels) != channels:
        given, tensor = tensor, _compact_copy(tensor, kernel_channels(channels))
        if written:
            device.copy_at_end(given, tensor[..., :channels])
    address, strides = _addressable(device, name, tensor, written, CHUNK_CHANNELS * tensor.element_size())
    return _runtime.Tensor(address, *[0, *strides][-3:])


def streamable(tensor: Tensor) -> Tensor:
    """The backward kernels stream Q and dO as they do K and V, which limits the stride between tokens."""
    is_near = _strides_bytes(tensor)[-3] <= _MOST_STREAMED_STRIDE_BYTES
    return tensor if is_near else _compact_copy(tensor, tensor.shape[-1]).expand_as(tensor)


def row_values(device: Device, tensor: Tensor | None, written: bool = False) -> Structure:
    """One float for each row, like LSE: [batch, heads, tokens], or packed. A written one is our own."""
    if tensor is None or tensor.numel() == 0:
        return _runtime.Lse()
    tensor = tensor if written else _with_unit_stride(tensor)
    return _runtime.Lse(device.address(tensor, written), *[0, *_strides_bytes(tensor)[:-1]][-2:])


def score_values(device: Device, tensor: Tensor, written: bool = False) -> Structure:
    """One number for each score, like the bias: [batch, heads, tokens, keys], or packed."""
    strides = _strides_bytes(tensor.transpose(-2, -3))[:-1]
    return _runtime.Tensor(device.address(tensor, written), *[0, *strides][-3:])


def mask_width(keys: Keys, options: Options) -> int:
    """Where max_seqlen_k is given, a mask or a bias may be wider, and longer sequences then use that."""
    if options.get("max_seqlen_k") is None:
        return keys.longest
    by_key = [options.get("key_mask"), options.get("bias")]
    widths = [tensor.shape[-1] if tensor.dim() > 0 else 0 for tensor in by_key if tensor is not None]
    return max(min(widths, default=0), keys.longest)


class Binder:
    """Turns one call's tensors into addresses and strides."""

    def __init__(self, device: Device, queries: Queries, keys: Keys, options: Options) -> None:
        self.device = device
        self.queries = queries
        self.keys = keys
        self.options = options

    def indices(self, name: str, tensor: Tensor | None, count: int) -> int:
        if tensor is None:
            return 0
        require_dtype(name, tensor, torch.int32)
        require_shape(name, tensor, count)
        return self.device.address(tensor.contiguous())

    def head_values(self, name: str, tensor: Tensor | None, heads: int) -> Structure:
        if tensor is None:
            return _runtime.HeadValues()
        require_dtype(name, tensor, torch.float32)
        tensor = broadcast(name, tensor, self.queries.batch, heads)
        return _runtime.HeadValues(self.device.address(tensor), *_strides_bytes(tensor))

    def query_lengths(self) -> Structure:
        starts = self.indices("cu_seqlens_q", self.options.get("cu_seqlens_q"), self.queries.batch + 1)
        return _runtime.Sequences(self.queries.tokens, starts)

    def key_lengths(self) -> Structure:
        options, batch = self.options, self.queries.batch
        return _runtime.Kv(
            sequences=_runtime.Sequences(
                self.keys.tokens if self.keys.storage == _runtime.KV_PACKED else 0,
                self.indices("cu_seqlens_k", options.get("cu_seqlens_k"), batch + 1),
                self.indices("the lengths of the keys", options.get("seqlens_k"), batch),
            ),
            kv_starts=self.indices("the left padding", options.get("starts_k"), batch),
            kv_indptr=self.indices("kv_indptr", options.get("kv_indptr"), batch + 1),
            kv_last_page_len=self.indices("kv_last_page_len", options.get("kv_last_page_len"), batch),
        )

    def _kv(self, k: Tensor, v: Tensor, written: bool) -> Structure:
        options, batch = self.options, self.queries.batch
        kv = self.key_lengths()
        kv.pages = 0 if self.keys.storage == _runtime.KV_PACKED else len(k)
        kv.k_descale = self.head_values("k_descale", options.get("k_descale"), self.keys.heads)
        kv.v_descale = self.head_values("v_descale", options.get("v_descale"), self.keys.heads)
        if self.keys.storage == _runtime.KV_VECTORIZED:
            address, (page, head, group, token) = _addressable(self.device, "k", k, written, VECTOR_BYTES)
            kv.k, kv.k_group_stride_bytes = _runtime.Tensor(address, page, token, head), group or VECTOR_BYTES
            if v.dim() == 4:
                v = torch.unflatten(v, 3, (-1, k.shape[-1])).transpose(2, 3)
            address, (page, head, token, kv.v_channel_stride_bytes) = _addressable(
                self.device, "v", v, written, VECTOR_BYTES
            )
            kv.v = _runtime.Tensor(address, page, token, head)
        else:
            kv.k = rows(self.device, "k", k, written)
            kv.v = kv.k if self.keys.hold_values else rows(self.device, "v", v, written)

        if (table := options.get("block_table")) is not None:
            require_dtype("block_table", table, torch.int32)
            require_shape("block_table", table, batch, table.shape[-1])
            table = _with_unit_stride(table)
            kv.page_ids, kv.page_ids_size = self.device.address(table), table.shape[1]
            kv.page_ids_stride_bytes = table.stride(0) * table.element_size()
        elif (ids := options.get("kv_indices")) is not None:
            kv.page_ids, kv.page_ids_size = self.indices("kv_indices", ids, ids.numel()), ids.numel()
        return kv

    def _up_to(self, width: int, by_key: Tensor) -> Tensor:
        is_bounded = self.options.get("max_seqlen_k") is not None
        return by_key[..., :width] if is_bounded and by_key.dim() > 0 else by_key

    def launch_args(
        self, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor | None, backward: bool = False
    ) -> _runtime.LaunchArgs:
        """All but the workspace and the work list."""
        device = self.device
        args = _runtime.LaunchArgs(
            stream=device.stream,
            batch=self.queries.batch,
            q=rows(device, "q", q),
            queries=self.query_lengths(),
            kv=self._kv(k, v, written=self.options.get("k_new") is not None),
            o=rows(device, "out", out, written=not backward),
            lse=row_values(device, lse, written=not backward),
        )
        self._bind_scores(args, q, out)
        self._bind_tree(args)
        self._bind_dropout(args)
        return args

    def _bind_tree(self, args: _runtime.LaunchArgs) -> None:
        bits, offsets = self.options.get("tree_mask"), self.options.get("tree_mask_offsets")
        require((bits is None) == (offsets is None), "tree_mask and tree_mask_offsets go together")
        if bits is None:
            return
        require_dtype("tree_mask", bits, torch.uint8)
        require_shape("tree_mask", bits, bits.numel())
        args.tree_mask = self.device.address(bits.contiguous())
        args.tree_mask_bytes = int32("the size of tree_mask", bits.numel())
        args.tree_mask_offsets = self.indices("tree_mask_offsets", offsets, self.queries.batch)

    def _bind_dropout(self, args: _runtime.LaunchArgs) -> None:
        options = self.options
        if not options.get("dropout") or (seed := options.get("dropout_seed")) is None:
            return
        require_dtype("dropout_seed", seed, torch.int64)
        require_shape("dropout_seed", seed, 2)
        args.dropout_seed = self.device.address(seed.contiguous())
        args.dropout_first_head = int32("dropout_first_head", options.get("dropout_first_head"))
        ids = options.get("dropout_sequence_ids")
        args.dropout_sequence_ids = self.indices("dropout_sequence_ids", ids, self.queries.batch)

    def _bind_scores(self, args: _runtime.LaunchArgs, q: Tensor, out: Tensor) -> None:
        options, queries, keys = self.options, self.queries, self.keys
        scale = options.get("scale")
        args.scale = queries.channels**-0.5 if scale is None else scale
        for name in _runtime.SCALAR_FEATURES:
            setattr(args, name, options.get(name) or 0)
        args.alibi_slopes = self.head_values("alibi_slopes", options.get("alibi_slopes"), queries.heads)
        args.q_descale = self.head_values("q_descale", options.get("q_descale"), keys.heads)
        if (sinks := options.get("sinks")) is not None:
            require_shape("sinks", sinks, queries.heads)
            args.sinks = self.device.address(sinks.float().contiguous())
        width = mask_width(keys, options)
        if (mask := options.get("key_mask")) is not None:
            require_dtype("key_mask", mask, torch.bool, torch.uint8)
            mask = self._up_to(width, mask)
            require_shape("key_mask", mask, queries.batch, width)
            mask = _with_unit_stride(mask)
            args.key_mask, args.key_mask_stride_bytes = self.device.address(mask), mask.stride(0)
        if (bias := options.get("bias")) is not None:
            require_dtype("bias", bias, out.dtype, torch.float32)
            shape = (*q.shape[:-3], queries.heads, queries.tokens, width)
            bias = _with_unit_stride(broadcast("bias", self._up_to(width, bias), *shape))
            args.bias = score_values(self.device, bias)
        if mask is not None or bias is not None:
            args.mask_width = width


def broadcast(name: str, tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.expand(shape)
    except RuntimeError:
        raise ValueError(
            f"attune: {name} is {list(tensor.shape)}, and must broadcast to {list(shape)}"
        ) from None


def sizes_of(q: Tensor, k: Tensor, v: Tensor, options: Options, **more: object) -> tuple[Queries, Keys]:
    for name, value in (("k", k), ("v", v), *more.items(), *options.items()):
        if isinstance(value, Tensor) and value.device != q.device:
            raise ValueError(f"attune: {name} is on {value.device}, and q is on {q.device}")
    require_dtype("q", q, *DTYPES)
    require_dtype("k", k, q.dtype, torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    require_dtype("v", v, k.dtype)
    queries = queries_of(q, options)
    return queries, keys_of(k, v, queries, options)
