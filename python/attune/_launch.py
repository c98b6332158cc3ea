"""The operator's body: from tensors to the C API's structs."""

from collections.abc import Callable
from contextlib import suppress
from ctypes import Structure
from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from attune import _runtime
from attune._devices import Device, device_of
from attune._geometry import (
    VECTOR_BYTES,
    Keys,
    Queries,
    keys_of,
    queries_of,
    require,
    require_dtype,
    require_shape,
    value_channels,
)
from attune._index_check import raise_if_bad, will_check
from attune._options import Options
from attune._plans import bound_for, exact_bound, plan_for

_DTYPES = {
    torch.bfloat16: _runtime.DTYPE_BF16,
    torch.float16: _runtime.DTYPE_FP16,
    torch.float8_e4m3fn: _runtime.DTYPE_E4M3FN,
    torch.float8_e4m3fnuz: _runtime.DTYPE_E4M3FNUZ,
}
_CHUNK_CHANNELS = 8
_INT32_MAX = 2**31 - 1
_NO_BOUND = -1
# No sequence is as long, so a window this wide hides nothing.
_WIDEST_WINDOW = 2**29
# A list is laid out for one plan, and the kernels cannot tell another's from their own.
_list_owners: WeakKeyDictionary[torch.UntypedStorage, _runtime.Plan] = WeakKeyDictionary()


def _window_side(side: int | None) -> int:
    return side if side is not None and 0 <= side <= _WIDEST_WINDOW else _NO_BOUND


def _int32(name: str, value: int | None) -> int:
    if not 0 <= (value or 0) <= _INT32_MAX:
        raise ValueError(f"attune: {name} must be from 0 to 2**31 - 1, not {value}")
    return value or 0


def _is_on(option: object) -> bool:
    return isinstance(option, Tensor) or bool(option)


def _describe(
    q: Tensor,
    k: Tensor,
    head_dim_v: int,
    queries: Queries,
    keys: Keys,
    invariant: bool,
    options: Options,
    bound: Callable[[int], int],
) -> _runtime.PlanDesc:
    left, right = _window_side(options.get("window_left")), _window_side(options.get("window_right"))
    windowed = left != _NO_BOUND or right != _NO_BOUND
    bias = options.get("bias")
    return _runtime.PlanDesc(
        dtype=_DTYPES[q.dtype],
        kv_dtype=0 if k.dtype == q.dtype else _DTYPES[k.dtype],
        head_dim=queries.channels,
        head_dim_v=head_dim_v,
        heads_q=queries.heads,
        heads_kv=keys.heads,
        kv=keys.storage,
        page_size=0 if keys.storage == _runtime.KV_PACKED else keys.tokens,
        mask=_runtime.MASK_CAUSAL * bool(options.get("causal"))
        | _runtime.MASK_WINDOW * windowed
        | _runtime.MASK_TOP_LEFT * bool(options.get("top_left"))
        | _runtime.MASK_KEYS * (options.get("key_mask") is not None),
        window_left=left * windowed,
        window_right=right * windowed,
        sink_tokens=_int32("sink_tokens", options.get("sink_tokens")),
        chunk=_int32("chunk", options.get("chunk")),
        score=sum(bit for name, bit in _runtime.SCORE_BITS.items() if _is_on(options.get(name))),
        bias_dtype=0 if bias is None else _DTYPES.get(bias.dtype, _runtime.DTYPE_FP32),
        numerics=_runtime.NUMERICS_INVARIANT if invariant else _runtime.NUMERICS_FAST,
        options=_runtime.OPTION_KV_STARTS * (options.get("starts_k") is not None)
        | _runtime.OPTION_V_IN_K * keys.hold_values,
        max_batch=_int32("the batch", bound(queries.batch)),
        max_seqlen_q=_int32("the longest query", bound(queries.longest)),
        max_seqlen_kv=_int32("the longest sequence", bound(keys.longest)),
        max_tokens_q=_int32("the number of queries", bound(queries.tokens)) if q.dim() == 3 else 0,
        splits=_int32("the number of splits", options.get("splits")),
    )


def _find_plan(
    device: Device, describe: Callable[[Callable[[int], int]], _runtime.PlanDesc], checks: bool
) -> _runtime.Plan:
    if not checks:
        # Rounded bounds may pass a limit that the real sizes keep, and an error must give the real sizes.
        with suppress(ValueError):
            return plan_for(device, describe(bound_for))
    desc = describe(exact_bound)
    desc.options |= _runtime.OPTION_CHECK_INDICES * checks
    return plan_for(device, desc)


def _strides_bytes(tensor: Tensor) -> list[int]:
    """PyTorch gives an axis of one element any stride."""
    size = tensor.element_size()
    return [
        step * size if count > 1 else 0 for count, step in zip(tensor.shape, tensor.stride(), strict=True)
    ]


def _with_unit_stride(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


class _Binder:
    """Turns one call's tensors into addresses and strides."""

    def __init__(self, device: Device, queries: Queries, keys: Keys, options: Options) -> None:
        self.device = device
        self.queries = queries
        self.keys = keys
        self.options = options

    def _addressable(self, name: str, tensor: Tensor, written: bool, alignment: int) -> tuple[int, list[int]]:
        """Copies only an input that the kernels cannot read where it lies."""
        *strides, last = _strides_bytes(tensor)
        misfit = tensor.data_ptr() % alignment or last != tensor.element_size()
        if (misfit or any(stride % alignment for stride in strides)) and tensor.numel() > 0:
            require(not written, f"{name} needs contiguous rows that are aligned to {alignment} bytes")
            tensor = tensor.clone(memory_format=torch.contiguous_format)
            strides = _strides_bytes(tensor)[:-1]
        return self.device.address(tensor, written), strides

    def rows(self, name: str, tensor: Tensor, written: bool = False) -> Structure:
        address, strides = self._addressable(name, tensor, written, _CHUNK_CHANNELS * tensor.element_size())
        return _runtime.Tensor(address, *[0, *strides][-3:])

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
        tensor = _broadcast(name, tensor, self.queries.batch, heads)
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

    def kv(self, k: Tensor, v: Tensor, written: bool) -> Structure:
        options, batch = self.options, self.queries.batch
        kv = self.key_lengths()
        kv.pages = 0 if self.keys.storage == _runtime.KV_PACKED else len(k)
        kv.k_descale = self.head_values("k_descale", options.get("k_descale"), self.keys.heads)
        kv.v_descale = self.head_values("v_descale", options.get("v_descale"), self.keys.heads)
        if self.keys.storage == _runtime.KV_VECTORIZED:
            address, (page, head, group, token) = self._addressable("k", k, written, VECTOR_BYTES)
            kv.k, kv.k_group_stride_bytes = _runtime.Tensor(address, page, token, head), group or VECTOR_BYTES
            if v.dim() == 4:
                v = torch.unflatten(v, 3, (-1, k.shape[-1])).transpose(2, 3)
            address, (page, head, token, kv.v_channel_stride_bytes) = self._addressable(
                "v", v, written, VECTOR_BYTES
            )
            kv.v = _runtime.Tensor(address, page, token, head)
        else:
            kv.k = self.rows("k", k, written)
            kv.v = kv.k if self.keys.hold_values else self.rows("v", v, written)

        if (table := options.get("block_table")) is not None:
            require_dtype("block_table", table, torch.int32)
            require_shape("block_table", table, batch, table.shape[-1])
            table = _with_unit_stride(table)
            kv.page_ids, kv.page_ids_size = self.device.address(table), table.shape[1]
            kv.page_ids_stride_bytes = table.stride(0) * table.element_size()
        elif (ids := options.get("kv_indices")) is not None:
            kv.page_ids, kv.page_ids_size = self.indices("kv_indices", ids, ids.numel()), ids.numel()
        return kv

    def _mask_width(self) -> int:
        """Where max_seqlen_k is given, a mask or a bias may be wider, and longer sequences then use that."""
        by_key = [self.options.get("key_mask"), self.options.get("bias")]
        widths = [tensor.shape[-1] if tensor.dim() > 0 else 0 for tensor in by_key if tensor is not None]
        return max(min(widths, default=0), self.keys.longest) if self._is_bounded() else self.keys.longest

    def _is_bounded(self) -> bool:
        return self.options.get("max_seqlen_k") is not None

    def _up_to(self, width: int, by_key: Tensor) -> Tensor:
        return by_key[..., :width] if self._is_bounded() and by_key.dim() > 0 else by_key

    def bind_scores(self, args: _runtime.LaunchArgs, q: Tensor, out: Tensor) -> None:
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
        width = self._mask_width()
        if (mask := options.get("key_mask")) is not None:
            require_dtype("key_mask", mask, torch.bool, torch.uint8)
            mask = self._up_to(width, mask)
            require_shape("key_mask", mask, queries.batch, width)
            mask = _with_unit_stride(mask)
            args.key_mask, args.key_mask_stride_bytes = self.device.address(mask), mask.stride(0)
        if (bias := options.get("bias")) is not None:
            require_dtype("bias", bias, out.dtype, torch.float32)
            shape = (*q.shape[:-3], queries.heads, queries.tokens, width)
            bias = _with_unit_stride(_broadcast("bias", self._up_to(width, bias), *shape)).transpose(-2, -3)
            args.bias = _runtime.Tensor(self.device.address(bias), *[0, *_strides_bytes(bias)[:-1]][-3:])
        if mask is not None or bias is not None:
            args.mask_width = width


def _broadcast(name: str, tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.expand(shape)
    except RuntimeError:
        raise ValueError(
            f"attune: {name} is {list(tensor.shape)}, and must broadcast to {list(shape)}"
        ) from None


def _sizes_of(q: Tensor, k: Tensor, v: Tensor, options: Options, **more: object) -> tuple[Queries, Keys]:
    for name, value in (("k", k), ("v", v), *more.items(), *options.items()):
        if isinstance(value, Tensor) and value.device != q.device:
            raise ValueError(f"attune: {name} is on {value.device}, and q is on {q.device}")
    require_dtype("q", q, *_DTYPES)
    require_dtype("k", k, q.dtype, torch.float8_e4m3fn, torch.float8_e4m3fnuz)
    require_dtype("v", v, k.dtype)
    queries = queries_of(q, options)
    return queries, keys_of(k, v, queries, options)


def build_list(
    out: Tensor | None, q: Tensor, k: Tensor, v: Tensor, invariant: bool, options: Options
) -> Tensor:
    queries, keys = _sizes_of(q, k, v, options, out=out)
    with device_of(q.device) as device:
        describe = partial(_describe, q, k, value_channels(k, v), queries, keys, invariant, options)
        plan = _find_plan(device, describe, will_check(device))
        if out is None:
            out = torch.empty(plan.work_list_bytes, dtype=torch.uint8, device=q.device)
        else:
            _require_list_of(plan, "out", out)
        bind = _Binder(device, queries, keys, options)
        kv = bind.key_lengths()
        plan.build_work_list(
            _runtime.WorkListArgs(
                stream=device.stream,
                batch=queries.batch,
                queries=bind.query_lengths(),
                keys=kv.sequences,
                kv_starts=kv.kv_starts,
                kv_indptr=kv.kv_indptr,
                kv_last_page_len=kv.kv_last_page_len,
                work_list=device.address(out, written=True),
                work_list_bytes=out.numel(),
            )
        )
        _list_owners[out.untyped_storage()] = plan
        return out


def _require_list_of(plan: _runtime.Plan, name: str, work_list: Tensor) -> None:
    require(
        _list_owners.get(work_list.untyped_storage()) is plan and work_list.shape == (plan.work_list_bytes,),
        f"{name} is not what build_work_list gave for a call with these sizes and options",
    )


def launch(
    out: Tensor, lse: Tensor | None, q: Tensor, k: Tensor, v: Tensor, invariant: bool, options: Options
) -> None:
    queries, keys = _sizes_of(q, k, v, options, out=out)
    k_new, v_new = options.get("k_new"), options.get("v_new")
    require((k_new is None) == (v_new is None), "new keys and new values go together")

    with device_of(q.device) as device:
        checks = will_check(device)
        describe = partial(_describe, q, k, out.shape[-1], queries, keys, invariant, options)
        plan = _find_plan(device, describe, checks)
        bind = _Binder(device, queries, keys, options)
        args = _runtime.LaunchArgs(
            stream=device.stream,
            batch=queries.batch,
            q=bind.rows("q", q),
            queries=bind.query_lengths(),
            kv=bind.kv(k, v, written=k_new is not None),
            o=bind.rows("out", out, written=True),
            workspace=device.workspace(plan.workspace_bytes),
            workspace_bytes=plan.workspace_bytes,
        )
        if lse is not None:
            args.lse = _runtime.Lse(device.address(lse, written=True), *[0, *_strides_bytes(lse)[:-1]][-2:])
        bind.bind_scores(args, q, out)
        if (work_list := options.get("work_list")) is not None:
            _require_list_of(plan, "work_list", work_list)
            args.work_list = device.address(work_list)

        if k_new is not None and v_new is not None:
            # Dense queries may be fewer or more than the new tokens.
            tokens = k_new.shape[1] if q.dim() == k_new.dim() == 4 else queries.tokens
            for name, new, channels in (
                ("the new k", k_new, q.shape[-1]),
                ("the new v", v_new, out.shape[-1]),
            ):
                require_dtype(name, new, out.dtype)
                require_shape(name, new, *q.shape[:-3], tokens, keys.heads, channels)
            plan.append(
                _runtime.AppendArgs(
                    stream=device.stream,
                    batch=queries.batch,
                    new_k=bind.rows("the new k", k_new),
                    new_v=bind.rows("the new v", v_new),
                    new_tokens=_runtime.Sequences(tokens, args.queries.cu_seqlens),
                    kv=args.kv,
                    workspace=args.workspace,
                    workspace_bytes=args.workspace_bytes,
                )
            )
            if checks:
                raise_if_bad(plan, args, options)
        if out.numel() > 0:
            plan.launch(args)
            if checks:
                raise_if_bad(plan, args, options)
