"""Finds the plan for a description: in the named packs, or else in a generated one."""

import os
import shlex
import threading
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from pathlib import Path

import torch

from attune import _native
from attune._command import find_command, why_no_command
from attune._devices import Device, device_of
from attune._generation import generate_if_missing, load_generated
from attune._native import KernelPlan, LoadedPack, NoKernelError
from attune._settings import settings

_making = threading.RLock()
# By the device's name, and the pack's path or the generated problem's name.
_packs: dict[tuple[str, Path | str], LoadedPack] = {}
# Each device's first plan for each kind of rows and cache. They merge and append for all the others.
_lenders: dict[str, list[KernelPlan]] = {}
# A server meets new bounds for as long as it runs. A plan takes a few KB, and is quickly made again.
_MOST_PLANS = 4096


def _refuse_during_capture(device: Device, what: object) -> None:
    if device.capturing():
        raise RuntimeError(
            f"attune: cannot load {what} while a graph is being captured. Make the same call once before the "
            "capture, or call attune.warm_up() if a named pack has its kernel."
        )


def _load(device: Device, pack: Path) -> LoadedPack:
    return LoadedPack(device.name, bytes(pack), device.current_stream())


def _named_pack(device: Device, pack: Path) -> LoadedPack:
    if (device.name, pack) not in _packs:
        _refuse_during_capture(device, pack)
        _packs[device.name, pack] = _load(device, pack)
    return _packs[device.name, pack]


def _command_for(arch: str, problem: str) -> Path:
    if command := settings.generate and find_command():
        return command
    cause = why_no_command() if settings.generate else "generating is turned off"
    raise NoKernelError(
        f"attune: no pack has this kernel, and {cause}. Where the command is installed, run "
        f"`attune pack --arch {arch} --problem {shlex.quote(problem)} -o FILE`, and name FILE in ATTUNE_PACK."
    )


def may_serve_mask_functions() -> bool:
    """A pack holds its problems' names as plain text."""
    if settings.generate and find_command():
        return True
    return any(b"mask_mod=" in pack.read_bytes() for pack in settings.packs)


def _generated_pack(device: Device, problem: str) -> LoadedPack:
    if not settings.generate or (device.name, problem) not in _packs:
        arch = _native.device_arch(device.name)
        command = _command_for(arch, problem)
        _refuse_during_capture(device, f"the kernel for {problem}")
        _packs[device.name, problem] = load_generated(command, arch, problem, partial(_load, device))
    return _packs[device.name, problem]


def _named_plan(device: Device, description: bytes) -> KernelPlan | None:
    for pack in settings.packs:
        try:
            return KernelPlan(_named_pack(device, pack), description)
        except NoKernelError:
            continue
    return None


def _generated_plan(device: Device, description: bytes) -> KernelPlan:
    return KernelPlan(_generated_pack(device, _native.problem_name(description)), description)


@cache
def _warn_once(text: str) -> None:
    warnings.warn(f"attune: {text}.", RuntimeWarning, stacklevel=1)


@lru_cache(_MOST_PLANS)
def _plan(device: Device, description: bytes, *_settings: object) -> KernelPlan:
    with _making:
        plan = _named_plan(device, description) or _generated_plan(device, description)
        if plan.warning:
            _warn_once(plan.warning)
        lenders = _lenders.setdefault(device.name, [])
        for serves in (KernelPlan.merges_like, KernelPlan.appends_like):
            if serves(plan, description) and not any(serves(lender, description) for lender in lenders):
                lenders.append(plan)
        return plan


def plan_for(device: Device, description: bytes) -> KernelPlan:
    return _plan(device, description, settings.packs, settings.generate)


@cache
def _borrowed_plan(
    serves: Callable[[KernelPlan, bytes], bool], device: Device, description: bytes
) -> KernelPlan:
    """Every forward plan can merge and append, and the one for the attention itself is usually at hand."""
    with _making:
        at_hand = (plan for plan in _lenders.get(device.name, []) if serves(plan, description))
        plan = next(at_hand, None) or plan_for(device, description)
        # A pack from the first release cannot append by slot.
        return plan if serves(plan, description) else _generated_plan(device, description)


merging_plan = partial(_borrowed_plan, KernelPlan.merges_like)
appending_plan = partial(_borrowed_plan, KernelPlan.appends_like)


def load_together(device: Device, descriptions: Iterable[bytes]) -> None:
    """Makes their plans. The kernels that no named pack has are first generated side by side."""
    descriptions = list(descriptions)
    arch = _native.device_arch(device.name)
    with _making:
        missing = {_native.problem_name(one) for one in descriptions if _named_plan(device, one) is None}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(
            threads.map(
                lambda problem: generate_if_missing(_command_for(arch, problem), arch, problem), missing
            )
        )
    for description in descriptions:
        plan_for(device, description)


def warm_up(device: torch.device | str | int = "cuda") -> None:
    """Loads the named packs, so that the first call for any of their kernels may be inside a capture."""
    opened = device_of(torch.device(device))
    with _making:
        for pack in settings.packs:
            _named_pack(opened, pack)
