"""From a call's sizes and options to its plan."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from attune import _runtime
from attune._devices import Device
from attune._geometry import Keys, Queries, kernel_channels
from attune._options import Options
from attune._plans import bound_for, exact_bound, plan_for

DTYPES = {
    torch.bfloat16: _runtime.DTYPE_BF16,
    torch.float16: _runtime.DTYPE_FP16,
    torch.float8_e4m3fn: _runtime.DTYPE_E4M3FN,
    torch.float8_e4m3fnuz: _runtime.DTYPE_E4M3FNUZ,
}
_INT32_MAX = 2**31 - 1
_NO_BOUND = -1
# No sequence is as long, so a window this wide hides nothing.
_WIDEST_WINDOW = 2**29


def _window_side(side: int | None) -> int:
    return side if side is not None and 0 <= side <= _WIDEST_WINDOW else _NO_BOUND


def int32(name: str, value: int | None) -> int:
    if not 0 <= (value or 0) <= _INT32_MAX:
        raise ValueError(f"attune: {name} must be from 0 to 2**31 - 1, not {value}")
    return value or 0


def _is_on(option: object) -> bool:
    return isinstance(option, Tensor) or bool(option)


def describe(
    q: Tensor,
    k: Tensor,
    head_dim_v: int,
    queries: Queries,
    keys: Keys,
    invariant: bool,
    options: Options,
    bound: Callable[[int], int],
    backward: bool = False,
) -> _runtime.PlanDesc:
    left, right = _window_side(options.get("window_left")), _window_side(options.get("window_right"))
    windowed = left != _NO_BOUND or right != _NO_BOUND
    bias = options.get("bias")
    # Vectorized pages are never padded, so the library refuses the head sizes that would need it.
    channels = int if keys.storage == _runtime.KV_VECTORIZED else kernel_channels
    return _runtime.PlanDesc(
        dtype=DTYPES[q.dtype],
        kv_dtype=0 if k.dtype == q.dtype else DTYPES[k.dtype],
        head_dim=channels(queries.channels),
        head_dim_v=channels(head_dim_v),
        heads_q=queries.heads,
        heads_kv=keys.heads,
        kv=keys.storage,
        page_size=0 if keys.storage == _runtime.KV_PACKED else keys.tokens,
        mask=_runtime.MASK_CAUSAL * bool(options.get("causal"))
        | _runtime.MASK_WINDOW * windowed
        | _runtime.MASK_TOP_LEFT * bool(options.get("top_left"))
        | _runtime.MASK_KEYS * (options.get("key_mask") is not None)
        | _runtime.MASK_TREE * (options.get("tree_mask") is not None),
        window_left=left * windowed,
        window_right=right * windowed,
        sink_tokens=int32("sink_tokens", options.get("sink_tokens")),
        chunk=int32("chunk", options.get("chunk")),
        score=sum(bit for name, bit in _runtime.SCORE_BITS.items() if _is_on(options.get(name))),
        bias_dtype=0 if bias is None else DTYPES.get(bias.dtype, _runtime.DTYPE_FP32),
        numerics=_runtime.NUMERICS_INVARIANT if invariant else _runtime.NUMERICS_FAST,
        options=_runtime.OPTION_KV_STARTS * (options.get("starts_k") is not None)
        | _runtime.OPTION_V_IN_K * keys.hold_values
        | _runtime.OPTION_BACKWARD * backward,
        max_batch=int32("the batch", bound(queries.batch)),
        max_seqlen_q=int32("the longest query", bound(queries.longest)),
        max_seqlen_kv=int32("the longest sequence", bound(keys.longest)),
        max_tokens_q=int32("the number of queries", bound(queries.tokens)) if q.dim() == 3 else 0,
        splits=0 if backward else int32("the number of splits", options.get("splits")),
    )


def find_plan(
    device: Device, describe: Callable[[Callable[[int], int]], _runtime.PlanDesc], checks: bool
) -> _runtime.Plan:
    if not checks:
        # Rounded bounds may pass a limit that the real sizes keep, and an error must give the real sizes.
        with suppress(ValueError):
            return plan_for(device, describe(bound_for))
    desc = describe(exact_bound)
    desc.options |= _runtime.OPTION_CHECK_INDICES * checks
    return plan_for(device, desc)
