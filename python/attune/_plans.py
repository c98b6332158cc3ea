"""Finds the plan for a call: in the named packs, or else in a generated one."""

import threading
from pathlib import Path

import torch

from attune import _runtime
from attune._command import find_command, why_no_command
from attune._devices import Device, device_of
from attune._generation import load_generated
from attune._settings import settings

_making = threading.Lock()
# By the device, and the pack's path or the generated problem's name.
_contexts: dict[tuple[str, Path | str], _runtime.Context] = {}
_plans: dict[tuple[object, ...], _runtime.Plan] = {}


def exact_bound(size: int) -> int:
    return max(size, 1)


def bound_for(size: int) -> int:
    """Rounds up to three significant bits, so that lengths which grow each step share few plans."""
    size = exact_bound(size)
    step = 1 << max(size.bit_length() - 3, 0)
    return -(-size // step) * step


def _refuse_during_capture(device: Device, what: object) -> None:
    if device.capturing():
        raise RuntimeError(
            f"attune: cannot load {what} while a graph is being captured. Make the same call once before the "
            "capture, or call attune.warm_up() if a named pack has its kernel."
        )


def _named_context(device: Device, pack: Path) -> _runtime.Context:
    if (device.name, pack) not in _contexts:
        _refuse_during_capture(device, pack)
        _contexts[device.name, pack] = _runtime.Context(device.name, pack, device.stream)
    return _contexts[device.name, pack]


def _generated_context(device: Device, problem: str) -> _runtime.Context:
    if not settings.generate or (device.name, problem) not in _contexts:
        arch = _runtime.device_arch(device.name)
        command = find_command() if settings.generate else None
        if command is None:
            cause = why_no_command() if settings.generate else "generating is turned off"
            raise _runtime.NoKernelError(
                f"attune: no pack has this kernel, and {cause}. Where the command is installed, run "
                f"`attune pack --arch {arch} --problem {problem} -o FILE`, and name FILE in ATTUNE_PACK."
            )
        _refuse_during_capture(device, f"the kernel for {problem}")
        _contexts[device.name, problem] = load_generated(
            command, arch, problem, lambda pack: _runtime.Context(device.name, pack, device.stream)
        )
    return _contexts[device.name, problem]


def _make_plan(device: Device, desc: _runtime.PlanDesc) -> _runtime.Plan:
    for pack in settings.packs:
        try:
            return _runtime.Plan(_named_context(device, pack), desc)
        except _runtime.NoKernelError:
            continue
    return _runtime.Plan(_generated_context(device, _runtime.problem_name(desc)), desc)


def plan_for(device: Device, desc: _runtime.PlanDesc) -> _runtime.Plan:
    key = (device.name, settings.packs, settings.generate, bytes(desc))
    if key not in _plans:
        with _making:
            if key not in _plans:
                _plans[key] = _make_plan(device, desc)
    return _plans[key]


def merging_plan(device: Device, desc: _runtime.PlanDesc) -> _runtime.Plan:
    """Any forward plan with O's type and sizes can merge, and the one that made the results is at hand."""
    key = (device.name, desc.dtype, desc.heads_q, desc.head_dim_v)
    if key not in _plans:
        fitting = (
            plan
            for (name, *_), plan in list(_plans.items())
            if (name, plan.desc.dtype, plan.desc.heads_q, plan.desc.head_dim_v) == key
            and not plan.desc.options & _runtime.OPTION_BACKWARD
        )
        _plans[key] = next(fitting, None) or plan_for(device, desc)
    return _plans[key]


def warm_up(device: torch.device | str | int = "cuda") -> None:
    """Loads the named packs, so that the first call for any of their kernels may be inside a capture."""
    with device_of(torch.device(device)) as opened, _making:
        for pack in settings.packs:
            _named_context(opened, pack)
