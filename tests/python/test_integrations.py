"""What the engines' back ends share: kernels at start-up, and a sample of the steps."""

import json
import os
import subprocess
import sys

import pytest
import torch
from reference import HAS_GPU, forget_packs, ints, randn
from test_steps import Step

import attune
from attune import _command, _generation, _plans
from attune.integrations._recording import STEPS_OF_A_KIND, StepRecorder
from attune.integrations._startup import Example, prepare

COMMAND = _command.find_command()
DEVICE = "cuda:0" if HAS_GPU else "sim:mi355x"


def example(**options):
    step = Step((1, 1))
    return Example(step.q, step.k, step.v, step.options | options)


def attune_command(*words):
    return subprocess.run([COMMAND, *map(str, words)], check=True, capture_output=True, text=True).stdout


def recorded_shapes(path):
    return json.loads(attune_command("workload", "--workload", path, "--json"))["shapes"]


def test_after_prepare_no_step_generates_or_loads(monkeypatch):
    forget_packs(monkeypatch)
    prepare([example(), example(window_left=15), example()])
    assert len(_plans._packs) == 2
    monkeypatch.setattr(_generation, "_generate", None)
    monkeypatch.setattr(_plans, "_load", None)
    for step in (Step((1, 900), (1, 3)), Step((150, 150), (1, 900))):
        attune.Plan(step.q, step.k, step.v, window_left=15, **step.options)(step.q, step.k, step.v)
        attune.merge(*step.attend(), *step.attend())
        attune.append(step.k, step.v, *randn(2, 1, 2, 64), ints([3]))


def test_prepare_refuses_with_the_reason():
    q, k, v, options = example()
    with pytest.raises(NotImplementedError, match="e4m3fnuz"):
        prepare([example(), Example(q, k.to(torch.float8_e4m3fnuz), v.to(torch.float8_e4m3fnuz), options)])


def test_the_sample_is_bounded_spans_the_run_and_keeps_rare_prompts(tmp_path):
    path, reads = tmp_path / "steps.csv", []
    recorder = StepRecorder(path, [example(), example(window_left=15), example()])
    for step in range(1, 20001):
        lengths = ([1, 0, 70], [step, 0, 70]) if step % 5000 == 0 else ([1, 1], [step, step + 1])
        recorder.add(lambda lengths=lengths: reads.append(lengths) or lengths, step % 5000 == 0)
    assert len(reads) < 200
    shapes = recorded_shapes(path)
    assert len(shapes) == 2 * (STEPS_OF_A_KIND + 4)
    assert {shape["batch"] for shape in shapes} == {2}
    decodes = sorted(shape["seqlen_kv"] for shape in shapes if shape["seqlen_q"] == 1)
    assert decodes[0] < 5000 and decodes[-1] > 15000
    assert sum(shape["weight"] for shape in shapes) == pytest.approx(2 * 20000, rel=0.01)


@pytest.mark.parametrize(("mark", "line_end"), [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n")])
def test_recorders_and_plans_share_a_file(tmp_path, monkeypatch, mark, line_end):
    path = tmp_path / "steps.csv"
    program = (
        "import attune, torch;"
        f"x = torch.ones(1, 9, 2, 64, dtype=torch.bfloat16, device='{torch.get_default_device()}');"
        "attune.flash_attn_func(x, x, x, causal=True)"
    )
    settings = os.environ | {"ATTUNE_RECORD": str(path), "ATTUNE_SIMULATOR": "mi355x"}
    subprocess.run([sys.executable, "-c", program], env=settings, check=True)
    path.write_bytes(mark + path.read_bytes().replace(b"\n", line_end))
    recorders = [StepRecorder(path, [example()]) for _ in range(2)]
    for step in range(200):
        recorders[step % 2].add(lambda step=step: ([1], [100 + step]))
    subprocess.run([sys.executable, "-c", program], env=settings, check=True)
    shapes = recorded_shapes(path)
    assert len(shapes) == 1 + 2 * STEPS_OF_A_KIND
    assert [shape["weight"] for shape in shapes if shape["kv"] == "packed"] == [2]


def test_a_step_past_the_workloads_limits_is_shrunk(tmp_path):
    recorder = StepRecorder(tmp_path / "steps.csv", [example()])
    recorder.add(lambda: ([1] * 9000, list(range(200_000, 209_000))))
    (shape,) = recorded_shapes(tmp_path / "steps.csv")
    assert 100 < shape["batch"] < 4096 and shape["seqlen_kv"] > 208_000


@pytest.mark.parametrize("name", ["notes.txt", "folder", "missing/steps.csv"])
def test_a_file_that_cannot_be_used_is_reported_once_and_left_alone(tmp_path, capsys, name):
    (tmp_path / "notes.txt").write_text("mine\n")
    (tmp_path / "folder").mkdir()
    recorder = StepRecorder(tmp_path / name, [example()])
    for _ in range(3):
        recorder.add(lambda: ([1], [5]))
    message = capsys.readouterr().err
    assert message.count("ATTUNE_RECORD") == 1 and name in message
    assert (tmp_path / "notes.txt").read_text() == "mine\n"


def test_one_command_turns_a_recording_into_a_pack_that_serves_its_steps(tmp_path):
    step, steps, pack = Step((40, 40), (1, 200)), tmp_path / "steps.csv", tmp_path / "tuning.pack"
    StepRecorder(steps, [example()]).add(lambda: ([40, 1], [40, 200]), has_prompts=True)
    database = tmp_path / "tuning.db"
    attune_command(
        "tune", "--workload", steps, "--device", DEVICE, "--db", database, "--budget", 0, "--pack", pack
    )
    with attune.configure(pack=pack, generate=False):
        prepare([example()])
        assert "a mix of 41 queries" in attune.Plan(step.q, step.k, step.v, **step.options).description
        step.check()
