"""The forward operator's body, and the work list's."""

from functools import partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from attune import _runtime
from attune._binding import Binder, rows, sizes_of
from attune._description import describe, find_plan
from attune._devices import device_of
from attune._geometry import require, require_dtype, require_shape, value_channels
from attune._index_check import raise_if_bad, will_check
from attune._options import Options

# A list is laid out for one plan, and the kernels cannot tell another's from their own.
_list_owners: WeakKeyDictionary[torch.UntypedStorage, _runtime.Plan] = WeakKeyDictionary()


def build_list(
    out: Tensor | None, q: Tensor, k: Tensor, v: Tensor, invariant: bool, options: Options
) -> Tensor:
    queries, keys = sizes_of(q, k, v, options, out=out)
    with device_of(q.device) as device:
        described = partial(describe, q, k, value_channels(k, v), queries, keys, invariant, options)
        plan = find_plan(device, described, will_check(device))
        if out is None:
            out = torch.empty(plan.work_list_bytes, dtype=torch.uint8, device=q.device)
        else:
            _require_list_of(plan, "out", out)
        bind = Binder(device, queries, keys, options)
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
    queries, keys = sizes_of(q, k, v, options, out=out)
    k_new, v_new = options.get("k_new"), options.get("v_new")
    require((k_new is None) == (v_new is None), "new keys and new values go together")

    with device_of(q.device) as device:
        checks = will_check(device)
        described = partial(describe, q, k, out.shape[-1], queries, keys, invariant, options)
        plan = find_plan(device, described, checks)
        args = Binder(device, queries, keys, options).launch_args(q, k, v, out, lse)
        args.workspace, args.workspace_bytes = device.workspace(plan.workspace_bytes), plan.workspace_bytes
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
                    new_k=rows(device, "the new k", k_new),
                    new_v=rows(device, "the new v", v_new),
                    new_tokens=_runtime.Sequences(tokens, args.queries.cu_seqlens),
                    kv=args.kv,
                    workspace=args.workspace,
                    workspace_bytes=args.workspace_bytes,
                )
            )
            if checks:
                raise_if_bad(plan, args, keys, options)
        if out.numel() > 0:
            plan.launch(args)
            if checks:
                raise_if_bad(plan, args, keys, options)
