"""The process's settings, which the environment starts and `configure` changes."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

_PathLike = str | os.PathLike[str]


@dataclass
class Settings:
    invariant: bool = False
    packs: tuple[Path, ...] = ()
    generate: bool = True
    simulator: str = ""
    check_indices: bool = False


settings = Settings()


def configure(
    *,
    invariant: bool | None = None,
    pack: _PathLike | Sequence[_PathLike] | None = None,
    generate: bool | None = None,
    simulator: str | None = None,
    check_indices: bool | None = None,
) -> AbstractContextManager[object]:
    """Changes the settings that are given, for every thread. A `with` statement puts them back.

    invariant: a token's result has the same bits in any batch, and in prefill and decode.
    pack: files from `attune pack`, which are searched in order.
    generate: whether the `attune` command may compile what those lack.
    simulator: "mi300x" or "mi355x" runs CPU tensors on that simulated chip, and "" refuses them.
    check_indices: each call waits for the device, and a bad length or page id raises a RuntimeError.
    """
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


configure(
    invariant=_switch("ATTUNE_INVARIANT"),
    pack=[path for path in os.environ.get("ATTUNE_PACK", "").split(os.pathsep) if path],
    generate=_switch("ATTUNE_GENERATE"),
    simulator=os.environ.get("ATTUNE_SIMULATOR"),
    check_indices=_switch("ATTUNE_CHECK_INDICES"),
)
