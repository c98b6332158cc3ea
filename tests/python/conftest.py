"""The tests run on the GPU if PyTorch has one, and otherwise in the simulator."""

import os

import pytest
import torch
from reference import HAS_GPU

import attune

# A developer's own calibration of the simulator must not choose the kernels.
os.environ["ATTUNE_CALIBRATION_DIR"] = ""

# The tensors are small, and more threads only spin on a busy machine.
torch.set_num_threads(1)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def poisoned(monkeypatch):
    """The package's new results and gradients begin as NaN, so that a part that is not written shows."""
    # The compiler lists Tensor's methods once in a process, and must find the real one.
    torch._dynamo.trace_rules.get_tensor_method()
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
