"""Where a call runs: on the tensors' GPU, or for CPU tensors in the simulator."""

import ctypes
import functools
import os
import threading
from ctypes import byref, c_size_t, c_void_p

import torch

from attune import _runtime
from attune._command import find_command, why_no_command
from attune._settings import settings


class Device:
    """Holds the tensors of one call from `with` to its end. This base serves GPUs, and copies nothing."""

    def __init__(self, where: torch.device, name: str, stream: int) -> None:
        self.where = where
        self.name = name
        self.stream = stream
        # A temporary that was freed before the launch could be handed out again, as the workspace.
        self._held: list[torch.Tensor] = []
        self._last_copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __enter__(self) -> "Device":
        return self

    def __exit__(self, *error: object) -> None:
        self._held.clear()
        for target, source in self._last_copies if error[0] is None else ():
            target.copy_(source)

    def copy_at_end(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """For a `source` that the call's kernels write."""
        self._last_copies.append((target, source))

    def address(self, tensor: torch.Tensor, written: bool = False) -> int:
        self._held.append(tensor)
        return tensor.data_ptr() if tensor.numel() else 0

    def workspace(self, size_bytes: int) -> int:
        """PyTorch's allocator keeps it apart from other streams, and in place for a graph's replays."""
        return (
            self.address(torch.empty(size_bytes, dtype=torch.uint8, device=self.where)) if size_bytes else 0
        )

    def capturing(self) -> bool:
        with torch.cuda.device(self.where):
            return torch.cuda.is_current_stream_capturing()


@functools.cache
def _simulator() -> ctypes.CDLL:
    """Looks where the runtime does, and then beside the command. The runtime then finds it loaded."""
    name = "libattune_sim.so"
    places = [_runtime.LIBRARY_PATH.resolve().with_name(name)]
    if command := find_command():
        places.append(command.parent.parent / "lib" / name)
    path = os.environ.get("ATTUNE_SIM_LIBRARY") or next((place for place in places if place.exists()), None)
    if path is None:
        cause = f"there is no {places[-1]}" if command else why_no_command()
        raise RuntimeError(
            f"attune: the simulator comes with the attune command, and {cause}. "
            "Put the command on PATH or in ATTUNE_COMMAND, or set ATTUNE_SIM_LIBRARY."
        )
    library = ctypes.CDLL(str(path))
    library.attune_sim_last_failure.restype = ctypes.c_char_p
    return library


class _SimulatedDevice(Device):
    """It has its own memory. Whole storages are copied there, so views keep their strides and aliases."""

    _turn = threading.Lock()

    def __init__(self, where: torch.device, chip: str) -> None:
        super().__init__(where, f"sim:{chip}", 0)
        self._library = _simulator()
        self._ordinal = self._library.attune_sim_device_ordinal(chip.encode())
        if self._ordinal < 0:
            raise ValueError(f"attune: the simulator has no chip {chip!r}; use mi300x or mi355x")
        self._allocations: list[int] = []
        self._copies: dict[int, int] = {}
        self._written: dict[int, int] = {}

    def _call(self, function: str, *arguments: object) -> None:
        if getattr(self._library, function)(*arguments) != 0:
            raise RuntimeError(f"attune: {self._library.attune_sim_last_failure().decode()}")

    def __enter__(self) -> Device:
        self._call("hipSetDevice", self._ordinal)
        self._turn.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            for host, size_bytes in self._written.items() if error[0] is None else ():
                self._call(
                    "hipMemcpyDtoH", c_void_p(host), c_void_p(self._copies[host]), c_size_t(size_bytes)
                )
            for address in self._allocations:
                self._call("hipFree", c_void_p(address))
        finally:
            self._turn.release()
        super().__exit__(*error)

    def address(self, tensor: torch.Tensor, written: bool = False) -> int:
        if tensor.numel() == 0:
            return 0
        storage = tensor.untyped_storage()
        host, size_bytes = storage.data_ptr(), storage.nbytes()
        if host not in self._copies:
            self._copies[host] = self.workspace(size_bytes)
            self._call("hipMemcpyHtoD", c_void_p(self._copies[host]), c_void_p(host), c_size_t(size_bytes))
        if written:
            self._written[host] = size_bytes
        return self._copies[host] + super().address(tensor) - host

    def workspace(self, size_bytes: int) -> int:
        address = c_void_p()
        self._call("hipMalloc", byref(address), c_size_t(size_bytes))
        self._allocations.append(address.value or 0)
        return self._allocations[-1]

    def capturing(self) -> bool:
        return False


def device_of(where: torch.device) -> Device:
    if where.type == "cuda":
        index = torch.cuda.current_device() if where.index is None else where.index
        name = f"{'hip' if torch.version.hip else 'cuda'}:{index}"
        return Device(where, name, torch._C._cuda_getCurrentRawStream(index))
    if where.type == "cpu" and settings.simulator:
        return _SimulatedDevice(where, settings.simulator)
    raise ValueError(
        f"attune: the tensors are on {where}, and not on a GPU. "
        "To run CPU tensors in the simulator, call attune.configure(simulator='mi300x')."
    )
