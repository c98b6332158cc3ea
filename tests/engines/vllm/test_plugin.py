"""The entry point, in new processes: with other versions of vLLM, and for users who did not choose attune."""

import os
import subprocess
import sys

import pytest
from environment import write_distribution

_START = """
import sys
from vllm.plugins import load_general_plugins
from vllm.v1.attention.backends import registry
{before}
load_general_plugins()
assert registry.AttentionBackendEnum["TRITON_ATTN"]
assert "attune" not in sys.modules
print("started", flush=True)
print("chose", registry.AttentionBackendEnum["ATTUNE"].get_class().get_name())
"""
_UNTESTED = "attune has been tested with vllm 0.36.0, and this is vllm 9.0.0"


@pytest.fixture
def start(tmp_path):
    def run(version, before=""):
        """What is printed until the plug-ins are loaded, and then on choosing attune."""
        write_distribution(tmp_path, "vllm", version)
        result = subprocess.run(
            [sys.executable, "-c", _START.format(before=before)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert "started\n" in result.stdout, result.stdout
        return result.stdout.split("started\n")

    return run


def test_another_version_is_named_only_on_choosing(start):
    starting, choosing = start("9.0.0")
    assert "tested" not in starting
    assert _UNTESTED in choosing
    assert "chose ATTUNE" in choosing


def test_another_build_of_a_tested_version(tmp_path, monkeypatch):
    from attune_plugins import untested_version

    write_distribution(tmp_path, "vllm", "0.36.0+rocm721")
    monkeypatch.syspath_prepend(tmp_path)
    assert untested_version("vllm", ("0.36.0",)) is None


def test_a_version_that_lacks_a_module(start):
    starting, choosing = start("9.0.0", 'sys.modules["vllm.v1.attention.ops.dcp"] = None')
    assert "tested" not in starting
    assert f"The ATTUNE attention back end cannot be loaded: {_UNTESTED}" in choosing


def test_a_version_that_cannot_register(start):
    starting, choosing = start("9.0.0", "del registry.register_backend")
    assert f"The ATTUNE attention back end is not available: {_UNTESTED}" in starting
    assert "Unknown attention backend: 'ATTUNE'" in choosing
