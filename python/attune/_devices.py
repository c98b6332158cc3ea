"""Where a call runs: on the tensors' GPU, or for CPU tensors in the simulator."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import torch

from attune._settings import settings
from attune._simulator import Mirror, ordinal_of


@dataclass(frozen=True, eq=False, slots=True)
class Device:
    """There is one for each device. The binding calls its functions in every launch."""

    where: torch.device
    name: str  # As the C API has it.
    current_stream: Callable[[], int]
    allocate: Callable[[int], torch.Tensor]  # That many bytes.
    open_mirror: Callable[[], Mirror] | None = None

    def capturing(self) -> bool:
        if self.where.type != "cuda":
            return False
        with torch.cuda.device(self.where):
            return torch.cuda.is_current_stream_capturing()


def _allocator(where: torch.device) -> Callable[[int], torch.Tensor]:
    return functools.partial(torch.empty, dtype=torch.uint8, device=where)


_gpus: dict[torch.device, Device] = {}


def _gpu(index: int) -> Device:
    where = torch.device("cuda", index)
    name = f"{'hip' if torch.version.hip else 'cuda'}:{index}"
    stream = functools.partial(torch._C._cuda_getCurrentRawStream, index)
    return _gpus.setdefault(where, Device(where, name, stream, _allocator(where)))


@functools.cache
def _simulated(chip: str) -> Device:
    where = torch.device("cpu")
    return Device(
        where, f"sim:{chip}", lambda: 0, _allocator(where), functools.partial(Mirror, ordinal_of(chip))
    )


def device_of(where: torch.device) -> Device:
    if known := _gpus.get(where):
        return known
    if where.type == "cuda":
        return _gpu(torch.cuda.current_device() if where.index is None else where.index)
    if where.type == "cpu" and settings.simulator:
        return _simulated(settings.simulator)
    raise ValueError(
        f"attune: the tensors are on {where}, and not on a GPU. "
        "To run CPU tensors in the simulator, call attune.configure(simulator='mi300x')."
    )
