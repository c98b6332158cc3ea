"""Whole engines. The probe makes each fail if a step needs a kernel that start-up did not load."""

import csv
import re

import pytest
import torch
import transformers
from checkpoints import PRETRAINED, TINY, WINDOW, random_prompts, save_tiny
from huggingface_hub import snapshot_download
from log_probabilities import Answer, assert_near_float32
from reference import assert_same_bits
from serving import FLUSH, serve

CHUNKED = {"chunked_prefill_size": 32, "enable_mixed_chunk": True}
# Every token takes both experts, so that no rounding decides a route.
TINY["gpt_oss"] = (
    "gpt_oss",
    {**TINY["plain"][1], "sliding_window": WINDOW, "num_local_experts": 2, "num_experts_per_tok": 2},
)


def tiny(name, folder):
    # SGLang reads a field of DeepSeek's configs that Transformers does not write.
    return save_tiny(name, folder / "model", **({"moe_layer_freq": 1} if name == "mla" else {}))


def assert_chunked_mixed_and_cached(run):
    assert {step.backend for step in run.steps} == {"AttuneBackend"}
    prompt_parts = [
        request
        for step in run.steps
        for request, queries in zip(step.requests, step.queries, strict=True)
        if queries > 1
    ]
    assert len(set(prompt_parts)) < len(prompt_parts), "no prompt was cut into chunks"
    assert any(step.mode == "MIXED" and min(step.queries) == 1 < max(step.queries) for step in run.steps)
    assert any(step.mode == "DECODE" and len(step.requests) > 1 for step in run.steps)
    assert run.details[-1]["cached_tokens"] >= 16


def two_rounds():
    """The second shares 50 tokens with a prompt of the first."""
    first = random_prompts(5, 70, 23)
    return [first, [first[1][:50] + random_prompts(9, seed=1)[0]]]


def lengths_in(mix):
    runs = (map(int, run) for run in re.findall(r"(\d+)x(\d+)\*(\d+)", mix))
    return sorted((queries, keys) for queries, keys, repeats in runs for _ in range(repeats))


def test_a_pretrained_model(tmp_path):
    checkpoint = snapshot_download(PRETRAINED, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    story = (
        "The keeper of the lighthouse climbed its two hundred steps each evening, trimmed the wick, polished "
        "the great lens, and wrote the weather in a book that nobody had asked to read for eleven years. "
    )
    first = ["The capital of France is", story + "One night", "def fibonacci(n):\n    if n < 2:"]
    rounds = [tokenizer(texts).input_ids for texts in (first, [story + "In the morning"])]
    record = tmp_path / "steps.csv"
    run = serve(tmp_path, checkpoint, rounds, environment={"ATTUNE_RECORD": str(record)}, **CHUNKED)
    assert_chunked_mixed_and_cached(run)
    assert "Paris" in tokenizer.decode(run.answers[0].tokens)
    assert_near_float32(checkpoint, run.answers)

    # The sample has room for all the steps of so short a run.
    with record.open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["heads_q"], row["heads_kv"], row["weight"]) for row in rows} == {("9", "3", "1")}
    assert sorted(lengths_in(row["length_mix"]) for row in rows) == sorted(
        sorted((queries, last + 1) for queries, last in zip(step.queries, step.last_positions(), strict=True))
        for step in run.steps
    )


def test_a_window_with_sinks_in_its_own_pool(tmp_path):
    checkpoint = tiny("window_and_sinks", tmp_path)
    run = serve(tmp_path, checkpoint, two_rounds(), WINDOW, page_size=4, swa_full_tokens_ratio=0.5, **CHUNKED)
    assert_chunked_mixed_and_cached(run)
    assert run.steps[0].pools == 2
    assert_near_float32(checkpoint, run.answers)


def test_gpt_oss_is_admitted(tmp_path):
    checkpoint = tiny("gpt_oss", tmp_path)
    run = serve(tmp_path, checkpoint, two_rounds(), **CHUNKED)
    assert_chunked_mixed_and_cached(run)
    assert_near_float32(checkpoint, run.answers)


def test_an_fp8_cache_in_pages_of_24(tmp_path):
    checkpoint = tiny("plain", tmp_path)
    settings = {**CHUNKED, "chunked_prefill_size": 48, "page_size": 24, "kv_cache_dtype": "fp8_e4m3"}
    run = serve(tmp_path, checkpoint, two_rounds(), **settings)
    assert_chunked_mixed_and_cached(run)
    assert run.steps[0].cache_dtype == torch.float8_e4m3fnuz
    assert_near_float32(checkpoint, run.answers, torch.float8_e4m3fnuz)


def test_mla_absorbed_and_expanded(tmp_path):
    checkpoint = tiny("mla", tmp_path)
    rounds = two_rounds()
    rounds.insert(1, [rounds[0][1][:32] + random_prompts(200, seed=2)[0]])
    run = serve(tmp_path, checkpoint, rounds, page_size=16, max_total_tokens=1024)
    # A prompt is expanded, unless it is short and follows cached tokens.
    forms = {(step.mode, step.positions[0] > 0, step.calls[0].dim) for step in run.steps}
    assert forms == {
        ("EXTEND", False, 192),
        ("EXTEND", True, 192),
        ("EXTEND", True, 576),
        ("DECODE", True, 576),
    }
    assert_near_float32(checkpoint, run.answers)


@pytest.mark.parametrize(("model", "branches"), [("window_and_sinks", 1), ("plain", 2)])
def test_speculation(tmp_path, model, branches):
    checkpoint = tiny(model, tmp_path)
    run = serve(
        tmp_path,
        checkpoint,
        [random_prompts(5, 30)],
        new_tokens=8,
        speculative_algorithm="STANDALONE",
        speculative_draft_model_path=checkpoint,
        speculative_num_steps=3,
        speculative_eagle_topk=branches,
        speculative_num_draft_tokens=4 if branches == 1 else 10,
    )
    assert {step.backend for step in run.steps} == {"AttuneBackend"}
    modes = {(step.is_draft, step.mode) for step in run.steps}
    assert modes >= {(True, "DECODE"), (False, "TARGET_VERIFY"), (True, "DRAFT_EXTEND_V2")}
    assert_near_float32(checkpoint, run.answers)

    # A wrong draft only slows the target down, so the first draft's two decodes are checked themselves.
    prompts, first, second = [step for step in run.steps if step.is_draft][:3]
    assert (prompts.mode, first.mode, second.mode) == ("EXTEND", "DECODE", "DECODE")
    contexts = torch.tensor(prompts.tokens).split(prompts.queries)
    drafts = [
        Answer(
            [*contexts[row // branches].tolist(), first.tokens[row]],
            [second.tokens[row], None],
            [first.candidates[row], second.candidates[row]],
        )
        for row in range(len(contexts) * branches)
    ]
    assert_near_float32(checkpoint, drafts)


def calls_for(run, request):
    """Each layer's query and output, by position."""
    found = {}
    for step in run.steps:
        owners = [
            owner for owner, count in zip(step.requests, step.queries, strict=True) for _ in range(count)
        ]
        for row, (owner, position) in enumerate(zip(owners, step.positions, strict=True)):
            if owner == request:
                found[position] = torch.cat([rows[row] for call in step.calls for rows in (call.q, call.out)])
    return found


@pytest.mark.parametrize("model", ["window_and_sinks", "mla"])
def test_deterministic_mode_gives_the_same_bits_alone_and_in_a_crowd(tmp_path, model):
    checkpoint = tiny(model, tmp_path)
    # Invariant numerics may split the keys at 512.
    prompt, *others = random_prompts(560, 37, 3, 90)
    run = serve(
        tmp_path,
        checkpoint,
        [[prompt], FLUSH, [others[0], prompt, *others[1:]], [prompt]],
        enable_deterministic_inference=True,
        chunked_prefill_size=256,
        context_length=1024,
        max_total_tokens=2048,
    )
    assert any(step.mode == "DECODE" and len(step.requests) == 4 for step in run.steps)
    assert [run.details[request]["cached_tokens"] > 512 for request in (0, 2, 5)] == [False, False, True]
    alone = calls_for(run, "0")
    for request, least in ("2", len(prompt) + 5), ("5", 6):
        again = calls_for(run, request)
        assert len(again) >= least
        for position in again.keys() & alone.keys():
            assert_same_bits(again[position], alone[position])


def test_decode_context_parallelism_on_two_ranks(tmp_path):
    checkpoint = tiny("mla", tmp_path)
    cores = {"SGLANG_CPU_OMP_THREADS_BIND": "0|1"}
    run = serve(tmp_path, checkpoint, two_rounds(), page_size=4, tp_size=2, dcp_size=2, environment=cores)
    # A rank has two of the four heads, and in a decode attends for all of them over half the keys. Q comes
    # without its rotary part.
    forms = {(step.mode, step.calls[0].q.shape[1]) for step in run.steps}
    assert forms == {("EXTEND", 2 * 512), ("DECODE", 4 * 512)}
    assert_near_float32(checkpoint, run.answers)
