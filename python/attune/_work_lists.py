"""A work list is laid out for one plan, and the kernels cannot tell another's from their own."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from attune._devices import Device
from attune._geometry import require
from attune._native import KernelPlan

_owners: WeakKeyDictionary[torch.UntypedStorage, tuple[int, bytes]] = WeakKeyDictionary()


def require_list_of(plan: KernelPlan, name: str, work_list: Tensor) -> None:
    require(
        _owners.get(work_list.untyped_storage()) == plan.identity
        and work_list.shape == (plan.work_list_bytes,),
        f"{name} is not what build_work_list gave for a call with these sizes and options",
    )


def list_for(plan: KernelPlan, device: Device, out: Tensor | None) -> Tensor:
    """Room for the plan's list: new, or `out` if that is an earlier one."""
    if out is None:
        out = device.allocate(plan.work_list_bytes)
        _owners[out.untyped_storage()] = plan.identity
    require_list_of(plan, "out", out)
    return out
