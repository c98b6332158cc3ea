"""Packs that the `attune` command generates, once, for the problems that no named pack has."""

import fcntl
import hashlib
import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

from attune import _native

_EXIT_BAD_INPUT = 2
_Found = TypeVar("_Found")


def _cache_folder() -> Path:
    if chosen := os.environ.get("ATTUNE_CACHE_DIR"):
        return Path(chosen) / "packs"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "attune" / "packs"


def _cache_key(command: Path, arch: str, problem: str) -> str:
    """It changes when the command or its compiler is replaced."""
    files = [command, command.parent.parent / "lib" / "libattune_toolchain.so"]
    stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    return hashlib.sha256(repr((_native.version(), stamps, arch, problem)).encode()).hexdigest()[:32]


def _open_lock(pack: Path) -> IO[str]:
    try:
        pack.parent.mkdir(parents=True, exist_ok=True)
        return pack.with_suffix(".lock").open("a")
    except OSError as error:
        raise OSError(
            error.errno,
            f"attune: cannot keep generated kernels in {pack.parent}: {error.strerror}. "
            "Set ATTUNE_CACHE_DIR to a folder that can be written.",
        ) from None


def _cached_pack(command: Path, arch: str, problem: str) -> Path:
    return _cache_folder() / f"{arch}-{_cache_key(command, arch, problem)}.pack"


def _generate(command: Path, arch: str, problem: str, path: Path) -> None:
    words = [str(command), "pack", "--arch", arch, "--problem", problem, "-o", str(path)]
    run = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if run.returncode == _EXIT_BAD_INPUT:
        raise NotImplementedError(run.stderr.strip())
    if run.returncode != 0:
        raise RuntimeError(f"attune: `{shlex.join(words)}` failed: {run.stderr.strip()}")


def _once(path: Path, find: Callable[[], _Found | None], make: Callable[[], _Found]) -> _Found:
    """If `find` finds nothing, one process makes it while the others wait."""
    if found := find():
        return found
    with _open_lock(path) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return find() or make()


def generate_if_missing(command: Path, arch: str, problem: str) -> None:
    path = _cached_pack(command, arch, problem)
    _once(path, path.exists, lambda: _generate(command, arch, problem, path))


def load_generated(
    command: Path, arch: str, problem: str, load: Callable[[Path], _native.LoadedPack]
) -> _native.LoadedPack:
    """A damaged pack counts as missing."""
    path = _cached_pack(command, arch, problem)

    def cached() -> _native.LoadedPack | None:
        try:
            return load(path)
        except _native.InvalidPackError:
            return None

    def generated() -> _native.LoadedPack:
        _generate(command, arch, problem, path)
        return load(path)

    return _once(path, cached, generated)
