"""The simulator's memory, for CPU tensors."""

import ctypes
import functools
import os
import threading
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import torch

from attune._command import find_command, why_no_command

_turn = threading.Lock()


@functools.cache
def library() -> ctypes.CDLL:
    """Looks beside the command. The runtime then finds it loaded."""
    path: Path | str | None = os.environ.get("ATTUNE_SIM_LIBRARY")
    if not path:
        command = find_command()
        path = command and command.parent.parent / "lib" / "libattune_sim.so"
        if path is None or not path.exists():
            cause = f"there is no {path}" if command else why_no_command()
            raise RuntimeError(
                f"attune: the simulator comes with the attune command, and {cause}. "
                "Put the command on PATH or in ATTUNE_COMMAND, or set ATTUNE_SIM_LIBRARY."
            )
    loaded = ctypes.CDLL(str(path))
    loaded.attune_sim_last_failure.restype = ctypes.c_char_p
    return loaded


def ordinal_of(chip: str) -> int:
    ordinal: int = library().attune_sim_device_ordinal(chip.encode())
    if ordinal < 0:
        raise ValueError(f"attune: the simulator has no chip {chip!r}; use mi300x or mi355x")
    return ordinal


def _call(function: str, *arguments: object) -> None:
    if getattr(library(), function)(*arguments) != 0:
        raise RuntimeError(f"attune: {library().attune_sim_last_failure().decode()}")


class Mirror:
    """One call's tensors on a simulated chip. Until it is closed, other threads' calls wait.

    Whole storages are copied, so views keep their strides and aliases.
    """

    def __init__(self, ordinal: int) -> None:
        _call("hipSetDevice", ordinal)
        self._allocations: list[int] = []
        self._copies: dict[int, int] = {}
        self._written: dict[int, int] = {}
        _turn.acquire()

    def allocate(self, size_bytes: int) -> int:
        address = c_void_p()
        _call("hipMalloc", byref(address), c_size_t(size_bytes))
        self._allocations.append(address.value or 0)
        return self._allocations[-1]

    def address(self, tensor: torch.Tensor, written: bool) -> int:
        storage = tensor.untyped_storage()
        host, size_bytes = storage.data_ptr(), storage.nbytes()
        if host not in self._copies:
            self._copies[host] = self.allocate(size_bytes)
            _call("hipMemcpyHtoD", c_void_p(self._copies[host]), c_void_p(host), c_size_t(size_bytes))
        if written:
            self._written[host] = size_bytes
        return self._copies[host] + tensor.data_ptr() - host

    def copy_back(self) -> None:
        for host, size_bytes in self._written.items():
            _call("hipMemcpyDtoH", c_void_p(host), c_void_p(self._copies[host]), c_size_t(size_bytes))

    def close(self) -> None:
        try:
            for address in self._allocations:
                _call("hipFree", c_void_p(address))
        finally:
            _turn.release()
