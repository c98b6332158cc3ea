"""Sets up the environment before vLLM and attune are imported. New processes inherit it.

With a GPU the tests run on vLLM's own platform, with graphs. Without one they run on `SimulatedPlatform`.
"""

import os
import sys
import tempfile

import pytest
import torch
from checkpoints import save_tiny
from environment import CONFINED, write_distribution

_scratch = tempfile.TemporaryDirectory()
os.environ.setdefault("VLLM_CACHE_ROOT", _scratch.name)
os.environ.update(
    CONFINED,
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_WORKER_MULTIPROC_METHOD="spawn",
    VLLM_HOST_IP="127.0.0.1",
    VLLM_NO_USAGE_STATS="1",
    # The tests install no FlashInfer.
    VLLM_USE_FLASHINFER_SAMPLER="0",
)
torch.set_num_threads(1)

if not torch.cuda.is_available():
    # With no visible device, vLLM does not turn Triton off for want of a driver.
    os.environ.update(ATTUNE_SIMULATOR="mi300x", CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")
    os.environ["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
    # vLLM takes a platform only from an entry point.
    entry_point = "[vllm.platform_plugins]\nsimulated = entry_point:simulated_platform\n"
    write_distribution(_scratch.name, "simulated", "0", entry_point)
    sys.path.append(_scratch.name)


@pytest.fixture
def tiny(tmp_path):
    return lambda name, **changes: save_tiny(name, tmp_path / name, **changes)


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    """No kernel is loaded, and the numerics that a back end chooses end with the test."""
    from reference import forget_packs

    import attune

    forget_packs(monkeypatch)
    with attune.configure(invariant=False):
        yield
