"""The tests run on the GPU if PyTorch has one, and otherwise in the simulator."""

import subprocess

import pytest
import torch
from reference import HAS_GPU

import attune
from attune import _command, _plans

# The tensors are small, and more threads only spin on a busy machine.
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption(
        "--emit-pack",
        metavar="ARCH:FILE",
        help="afterwards, pack every kernel that the tests used, for a machine without the attune command",
    )


def pytest_sessionfinish(session):
    if emit := session.config.getoption("--emit-pack"):
        arch, path = emit.split(":", 1)
        problems = sorted({key for _, key in _plans._packs if isinstance(key, str)})
        words = [word for problem in problems for word in ("--problem", problem)]
        subprocess.run([_command.find_command(), "pack", "--arch", arch, *words, "-o", path], check=True)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def poisoned(monkeypatch):
    """The package's new results and gradients begin as NaN, so that a part that is not written shows."""
    new_empty = torch.Tensor.new_empty

    def new_poison(*arguments, **keywords):
        tensor = new_empty(*arguments, **keywords)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", new_poison)


@pytest.fixture(autouse=True)
def device(request):
    """A test chooses its simulated chip by parametrizing this. The default has Hopper's kind of fp8."""
    torch.manual_seed(0)
    with attune.configure(simulator=getattr(request, "param", "mi355x")):
        torch.set_default_device("cuda" if HAS_GPU else None)
        yield
    torch.set_default_device(None)
