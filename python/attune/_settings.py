"""The process's settings, which the environment starts and `configure` changes."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

_PathLike = str | os.PathLike[str]
MOST_BACKWARD_WORKSPACE_BYTES = 2**30


@dataclass
class Settings:
    invariant: bool = False
    packs: tuple[Path, ...] = ()
    generate: bool = True
    simulator: str = ""
    check_indices: bool = False
    backward_workspace_bytes: int = MOST_BACKWARD_WORKSPACE_BYTES


settings = Settings()


def configure(
    *,
    invariant: bool | None = None,
    pack: _PathLike | Sequence[_PathLike] | None = None,
    generate: bool | None = None,
    simulator: str | None = None,
    check_indices: bool | None = None,
    backward_workspace_bytes: int | None = None,
) -> AbstractContextManager[object]:
    """Changes the settings that are given, for every thread. A `with` statement puts them back.

    invariant: a token's result has the same bits in any batch, and in prefill and decode.
    pack: files from `attune pack`, which are searched in order.
    generate: whether the `attune` command may compile what those lack.
    simulator: "mi300x" or "mi355x" runs CPU tensors on that simulated chip, and "" refuses them.
    check_indices: each call waits for the device, and a bad length or page id raises a RuntimeError.
    backward_workspace_bytes: the most that a backward call takes beyond what is linear in its tokens.
    """
    if backward_workspace_bytes is not None:
        if not isinstance(backward_workspace_bytes, int) or backward_workspace_bytes < 0:
            raise ValueError(
                f"attune: backward_workspace_bytes must be an int from 0 up, not {backward_workspace_bytes!r}"
            )
        backward_workspace_bytes = min(backward_workspace_bytes, MOST_BACKWARD_WORKSPACE_BYTES)
    if isinstance(pack, str | os.PathLike):
        pack = [pack] if pack else []
    if simulator:
        simulator = simulator.removeprefix("sim:")
    packs = None if pack is None else tuple(Path(path).absolute() for path in pack)
    changes = {
        "invariant": invariant,
        "packs": packs,
        "generate": generate,
        "simulator": simulator,
        "check_indices": check_indices,
        "backward_workspace_bytes": backward_workspace_bytes,
    }
    undo = ExitStack()
    for name, value in changes.items():
        if value is not None:
            undo.callback(setattr, settings, name, getattr(settings, name))
            setattr(settings, name, value)
    return undo


def _switch(name: str) -> bool | None:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise ValueError(f"attune: {name} must be 0 or 1, not {value!r}")
    return value == "1" if value else None


def _count(name: str) -> int | None:
    value = os.environ.get(name, "")
    if value and not value.isdecimal():
        raise ValueError(f"attune: {name} must be a whole number, not {value!r}")
    return int(value) if value else None


configure(
    invariant=_switch("ATTUNE_INVARIANT"),
    pack=[path for path in os.environ.get("ATTUNE_PACK", "").split(os.pathsep) if path],
    generate=_switch("ATTUNE_GENERATE"),
    simulator=os.environ.get("ATTUNE_SIMULATOR"),
    check_indices=_switch("ATTUNE_CHECK_INDICES"),
    backward_workspace_bytes=_count("ATTUNE_BACKWARD_WORKSPACE_BYTES"),
)
