"""Gets an engine's kernels ready before its first step."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor

from attune import _native
from attune._devices import device_of
from attune._options import Options
from attune._plans import load_together
from attune._settings import settings


class Example(NamedTuple):
    """A call that stands for all those of one kind of layer.

    It has their device, types, heads, head sizes, page size and options. Its lengths and contents are any.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    options: Options

    def description(self) -> bytes:
        return _native.describe(self.q, self.k, self.v, settings.invariant, self.options)


def prepare(examples: Iterable[Example]) -> None:
    """After this, no step generates or loads a kernel to attend, append or merge like one of the examples.

    Missing kernels are generated in parallel, and once among all the processes that share a cache folder.
    Raises NotImplementedError or ValueError, with the reason, if attune cannot serve an example.
    """
    examples = list(examples)
    for where in {example.q.device for example in examples}:
        here = (example.description() for example in examples if example.q.device == where)
        load_together(device_of(where), dict.fromkeys(here))
