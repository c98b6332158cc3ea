"""What the package makes of its surroundings. scripts/check-wheels tests the real wheels."""

import runpy

import pytest
import torch

from attune import _command, _pytorch_check


@pytest.mark.parametrize("version", ["2.7.0a0+git3a58512", "2.10.0.dev20251001+rocm7.0", "3.0.0"])
def test_pre_releases_and_vendor_builds_of_pytorch_are_accepted(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    assert runpy.run_path(_pytorch_check.__file__)["torch"] is torch


@pytest.mark.parametrize("version", ["2.6.0+rocm6.2.4", "1.13.1"])
def test_an_old_pytorch_is_refused_by_its_version(version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(ImportError) as error:
        runpy.run_path(_pytorch_check.__file__)
    assert f"PyTorch 2.7 or later, and found {version}" in str(error.value)


def test_the_command_is_the_variables_then_the_wheels_then_the_paths(tmp_path, monkeypatch):
    site = tmp_path / "env/site"
    program, launcher = site / "attune_compiler/bin/attune", tmp_path / "env/bin/attune"
    other = tmp_path / "other/attune"
    for path in program, launcher, other:
        path.parent.mkdir(parents=True)
        path.touch(0o755)
    record = site / "attune_fmha_compiler-1.0.dist-info/RECORD"
    record.parent.mkdir()
    record.write_text("../bin/attune,,\nattune_compiler/bin/attune,,\n")
    monkeypatch.delenv("ATTUNE_COMMAND", raising=False)
    monkeypatch.setenv("PATH", str(other.parent))

    monkeypatch.setattr("sys.path", [])
    assert _command.find_command() == other
    monkeypatch.setattr("sys.path", [str(site)])
    assert _command.find_command() == program
    monkeypatch.setenv("ATTUNE_COMMAND", str(other))
    assert _command.find_command() == other
    monkeypatch.setenv("ATTUNE_COMMAND", str(launcher))
    assert _command.find_command() == program
