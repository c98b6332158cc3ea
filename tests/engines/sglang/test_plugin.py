"""The entry point, in a version of SGLang that it knows and in others."""

import pytest
from checkpoints import random_prompts, save_tiny
from serving import EngineError, run_python, serve

UNTESTED = "attune has been tested with sglang 1.0.1, and this is sglang 9.0.0"
LOAD = "from sglang.srt.plugins import load_plugins; load_plugins()"


@pytest.mark.parametrize("version", [None, "9.0.0"])
def test_another_back_end_serves_even_if_attune_cannot_be_imported(tmp_path, version):
    checkpoint = save_tiny("plain", tmp_path / "model")
    broken = {"ATTUNE_INVARIANT": "raises on import"}
    run = serve(
        tmp_path, checkpoint, [random_prompts(5)], 2, version, broken, attention_backend="torch_native"
    )
    assert {step.backend for step in run.steps} == {"TorchNativeAttnBackend"}
    assert "attune" not in run.printed.replace(str(tmp_path), "")


def test_an_untested_version_serves_with_a_warning(tmp_path):
    run = serve(
        tmp_path, save_tiny("plain", tmp_path / "model"), [random_prompts(5)], 2, "9.0.0", log_level="warning"
    )
    assert {step.backend for step in run.steps} == {"AttuneBackend"}
    assert UNTESTED in run.printed


def test_a_version_with_another_interface_is_named_as_the_cause(tmp_path):
    script = f"""{LOAD}
import sys
from sglang.srt.layers.attention.attention_registry import ATTENTION_BACKENDS
sys.modules["sglang.srt.layers.attention.verify_mask"] = None
ATTENTION_BACKENDS["attune"](None)
"""
    with pytest.raises(EngineError, match=f"RuntimeError: {UNTESTED}, whose interface differs"):
        run_python(tmp_path, "-c", script, sglang_version="9.0.0")


def test_a_version_that_cannot_register_back_ends_gets_one_line(tmp_path):
    script = (
        f"from sglang.srt.arg_groups import choices; choices.add_attention_backend_choices = None; {LOAD}"
    )
    printed = run_python(tmp_path, "-c", script, sglang_version="9.0.0")
    assert f"--attention-backend attune is not available: {UNTESTED}" in printed
    assert "Traceback" not in printed


def test_the_command_line_takes_the_flag_and_gives_the_reason_for_a_refusal(tmp_path):
    checkpoint = save_tiny("plain", tmp_path / "model")
    flags = "--attention-backend attune --dtype float32 --device cpu --host 127.0.0.1 --skip-tokenizer-init"
    with pytest.raises(EngineError, match=r"attune cannot serve a model in torch\.float32"):
        run_python(
            tmp_path,
            "-m",
            "sglang.launch_server",
            "--model-path",
            checkpoint,
            "--max-total-tokens",
            "512",
            *flags.split(),
        )
