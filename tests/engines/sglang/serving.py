"""Runs SGLang's engine on the CPU, in a process of its own, since a failing engine kills its parent."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from probe import CANDIDATES

_SETTINGS = {
    "attention_backend": "attune",
    "device": "cpu",
    "dtype": "bfloat16",
    "host": "127.0.0.1",
    "skip_tokenizer_init": True,
    "grammar_backend": "none",
    # The simulator copies a layer's whole cache for each call.
    "max_total_tokens": 512,
    "context_length": 256,
    "max_running_requests": 8,
}
FLUSH = "flush the prefix cache"


class Run(NamedTuple):
    answers: list  # Of all the rounds, in order.
    details: list[dict]  # SGLang's meta_info for each answer.
    steps: list  # The `probe.Step`s.
    printed: str


class EngineError(Exception):
    """Holds the end of what the engine printed."""


def run_python(folder, *arguments, sglang_version=None, environment=None):
    """With the probe installed. Returns what was printed."""
    from conftest import ON_A_CPU
    from environment import write_distribution

    write_distribution(folder, "probe", "0", "[sglang.srt.plugins]\nprobe = probe:register\n")
    if sglang_version:
        write_distribution(folder, "sglang", sglang_version)
    variables = {
        "PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}",
        "PROBE_FOLDER": str(folder),
        "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder}/ranks",
    }
    with (folder / "log").open("w+") as log:
        status = subprocess.call(
            [sys.executable, *arguments],
            env={**os.environ, **ON_A_CPU, **variables, **(environment or {})},
            stdout=log,
            stderr=log,
            timeout=1200,
        )
        log.seek(0)
        printed = log.read()
    if status != 0:
        raise EngineError(printed[-3000:])
    return printed


def _candidates(prompt, result, steps):
    details = result["meta_info"]
    if "output_top_logprobs" in details:
        return [{token: value for value, token, _ in row} for row in details["output_top_logprobs"]]
    by_position = {
        position: candidates
        for step in steps
        for request, position, candidates in zip(
            step.requests, step.last_positions(), step.candidates, strict=True
        )
        if request == details["id"]
    }
    return [by_position[len(prompt) - 1 + index] for index in range(len(result["output_ids"]))]


def serve(folder, checkpoint, rounds, new_tokens=6, sglang_version=None, environment=None, **settings):
    """Each of `rounds` is FLUSH, or prompts that arrive together. Request i has the id str(i)."""
    from log_probabilities import Answer

    job = {"settings": {**_SETTINGS, "model_path": checkpoint, **settings}, "rounds": rounds}
    (folder / "job.json").write_text(json.dumps({**job, "new_tokens": new_tokens}))
    printed = run_python(folder, __file__, folder, sglang_version=sglang_version, environment=environment)
    results = json.loads((folder / "results.json").read_text())
    prompts = [prompt for prompts in rounds if prompts != FLUSH for prompt in prompts]
    steps = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("step-*"))]
    answers = [
        Answer(prompt, result["output_ids"], _candidates(prompt, result, steps))
        for prompt, result in zip(prompts, results, strict=True)
    ]
    return Run(answers, [result["meta_info"] for result in results], steps, printed)


def _main(folder):
    from sglang.srt.entrypoints.engine import Engine

    job = json.loads((folder / "job.json").read_text())
    engine = Engine(**job["settings"])
    results = []
    for prompts in job["rounds"]:
        if prompts == FLUSH:
            assert engine.flush_cache().success
            continue
        results += engine.generate(
            input_ids=prompts,
            rid=[str(len(results) + index) for index in range(len(prompts))],
            sampling_params={"temperature": 0, "max_new_tokens": job["new_tokens"], "ignore_eos": True},
            # SGLang mixes no step whose requests ask for log-probabilities. Then they come from the probe.
            return_logprob=not job["settings"].get("enable_mixed_chunk"),
            top_logprobs_num=CANDIDATES,
        )
    (folder / "results.json").write_text(json.dumps(results))
    engine.shutdown()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
