"""Whole models through vLLM. In each, loading a kernel after start-up is an error."""

import csv
import os
import subprocess
from unittest import mock

import pytest
import torch
import transformers
from checkpoints import PRETRAINED, VOCABULARY, WINDOW, random_prompts
from log_probabilities import assert_near_float32
from reference import HAS_GPU, require_gpu
from serving import new_plans, no_new_kernels, serve
from vllm.platforms import current_platform

_STORY = (
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, and wrote the weather in a "
    "book. One winter the supply boat did not come, and he began to count"
)


def test_pretrained_model():
    tokenize = transformers.AutoTokenizer.from_pretrained(PRETRAINED).encode
    prompts = [tokenize(text) for text in ("The capital of France is", "def add(a, b):", _STORY)]
    with serve(PRETRAINED, max_num_batched_tokens=24, max_model_len=64) as engine:
        answers = engine.generate(prompts, 4)
        engine.assert_mixed_and_chunked()
        assert engine.cached_tokens == 0
        answers += engine.generate([tokenize(f"{_STORY} his candles. There were")], 4)
        assert engine.cached_tokens == 32
    assert_near_float32(PRETRAINED, answers)


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        pytest.param("window_and_sinks", {"block_size": 5}, id="window_and_sinks"),
        pytest.param("plain", {"kv_cache_dtype": "fp8", "block_size": 24}, id="fp8"),
        pytest.param("plain", {"block_size": 2400, "kv_cache_memory_bytes": 12 << 20}, id="huge_pages"),
        pytest.param("mla", {"kv_cache_dtype": "fp8"}, id="mla_fp8"),
    ],
)
def test_tiny_model(tiny, model, arguments):
    checkpoint = tiny(model)
    with serve(checkpoint, max_num_batched_tokens=32, **arguments) as engine:
        answers = engine.generate(random_prompts(5, 7 * WINDOW, 20))
        engine.assert_mixed_and_chunked()
    fp8 = current_platform.fp8_dtype() if "kv_cache_dtype" in arguments else None
    assert_near_float32(checkpoint, answers, fp8)


def test_mla_with_one_flag(tiny):
    from attune.integrations.vllm import AttuneMLAPrefillBackend as Prefill

    checkpoint = tiny("mla")
    watch = mock.patch.object(
        Prefill, "run_prefill_context_chunk", autospec=True, side_effect=Prefill.run_prefill_context_chunk
    )
    with serve(checkpoint, max_num_batched_tokens=160) as engine, watch as context_chunks:
        # Two chunks of the long prompt are expanded, and its last is absorbed like the decodes.
        answers = engine.generate(random_prompts(9, 340))
        engine.assert_mixed_and_chunked()
    assert context_chunks.call_count == 2
    assert_near_float32(checkpoint, answers)


def test_sparse_mla_with_the_manuals_class(tiny, monkeypatch):
    """The indexer's kernels are not installed. With so few keys it would choose them all, as this does."""

    def choose(indexer, hidden_states, latent_q, positions, rotary):
        earlier = positions[:, None] - torch.arange(indexer.topk_tokens, device=positions.device)
        indexer.topk_indices_buffer[: len(positions)] = earlier.clamp_min(-1)

    models = "vllm.model_executor.models.deepseek_v2"
    monkeypatch.setattr(f"{models}.Indexer.forward", choose)
    checkpoint, general = tiny("sparse_mla"), {"DeepseekV32ForCausalLM": f"{models}:DeepseekV3ForCausalLM"}
    with serve(checkpoint, model_class_overrides=general, block_size=64, max_num_batched_tokens=16) as engine:
        answers = engine.generate(random_prompts(3, 20), 3)
        engine.assert_mixed_and_chunked()
    assert_near_float32(checkpoint, answers)


@pytest.mark.parametrize("model", ["plain", "mla"])
def test_speculation(tiny, model):
    """The draft model has no MLA, and runs through attune too."""
    checkpoint = tiny(model)
    drafts = {"method": "draft_model", "model": tiny("plain"), "num_speculative_tokens": 3}
    with serve(checkpoint, speculative_config=drafts, max_num_batched_tokens=64) as engine:
        answers = engine.generate(random_prompts(9, 30), 9)
        assert any([queries for queries, _ in step] == [4, 4] for step in engine.steps), engine.steps
    assert_near_float32(checkpoint, answers)


@pytest.mark.skipif(HAS_GPU and torch.cuda.device_count() < 2, reason="it needs two GPUs")
@pytest.mark.parametrize("model", ["sinks", "mla"])
def test_decode_context_parallelism(tiny, model):
    """Two spawned workers. At first one of them has no key of the shortest request."""
    if model == "mla":
        # On a CPU, vLLM cannot gather the ranks' latents for a prompt's later chunks.
        checkpoint, tokens = tiny("mla"), 128
    else:
        no_window = {"layer_types": ["full_attention"] * 2, "sliding_window": 4096}
        checkpoint, tokens = tiny("window_and_sinks", num_key_value_heads=1, **no_window), 32
    ranks = {"tensor_parallel_size": 2, "decode_context_parallel_size": 2}
    with serve(checkpoint, max_num_batched_tokens=tokens, disable_sliding_window=True, **ranks) as engine:
        answers = engine.generate(random_prompts(1, 50, 20))
    assert_near_float32(checkpoint, answers)


def test_mixed_steps_in_full_graphs(tiny):
    require_gpu()
    checkpoint = tiny("window_and_sinks")
    graphs = {"cudagraph_mode": "FULL", "cudagraph_capture_sizes": [4, 32]}
    with (
        serve(checkpoint, max_num_batched_tokens=32, compilation_config=graphs) as engine,
        new_plans() as plans,
    ):
        answers = engine.generate(random_prompts(5, 7 * WINDOW, 20))
        engine.assert_mixed_and_chunked()
    assert not plans, "a step was not replayed"
    assert_near_float32(checkpoint, answers)


def test_a_step_is_planned_once(tiny):
    with (
        serve(tiny("plain", num_hidden_layers=3), enforce_eager=True) as engine,
        new_plans() as plans,
    ):
        engine.generate(random_prompts(5, 20), 3)
    assert len(plans) == len(engine.steps) == 3


def test_encoder(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    torch.manual_seed(0)
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=VOCABULARY, initializer_range=0.1, **sizes)
    )
    model.to(torch.bfloat16).eval().save_pretrained(tmp_path)
    prompts = random_prompts(3, 40, 17)
    transformers.BertTokenizer().save_pretrained(tmp_path)
    with serve(str(tmp_path), runner="pooling", skip_tokenizer_init=False) as engine, no_new_kernels():
        results = engine.llm.embed([{"prompt_token_ids": ids} for ids in prompts], use_tqdm=False)

    @torch.no_grad()
    def embeddings(dtype):
        firsts = [model.to(dtype)(torch.tensor([ids])).last_hidden_state[0, 0] for ids in prompts]
        return torch.nn.functional.normalize(torch.stack(firsts).float())

    peer, exact = embeddings(torch.bfloat16), embeddings(torch.float32)
    assert torch.dist(torch.tensor([x.outputs.embedding for x in results]), exact) <= 2 * torch.dist(
        peer, exact
    )


def test_recorded_steps_are_a_workload(tiny, tmp_path, monkeypatch):
    path = tmp_path / "steps.csv"
    monkeypatch.setenv("ATTUNE_RECORD", str(path))
    with serve(tiny("plain"), max_num_batched_tokens=32) as engine:
        assert not path.exists()
        engine.generate(random_prompts(5, 40), 3)
        # An idle data-parallel rank does this.
        engine.llm.collective_rpc("execute_dummy_batch")
    with path.open() as file:
        mixes = [row["length_mix"] for row in csv.DictReader(file)]
    expected = ["+".join(f"{queries}x{keys}*1" for queries, keys in sorted(step)) for step in engine.steps]
    assert sorted(mixes) == sorted(expected)
    subprocess.run([os.environ["ATTUNE_COMMAND"], "workload", "--workload", path], check=True)


@pytest.mark.parametrize(
    ("changes", "arguments", "reason"),
    [
        ({"head_dim": 20}, {}, "head_size not supported"),
        ({}, {"kv_cache_dtype": "fp8_e5m2"}, "kv_cache_dtype not supported"),
    ],
)
def test_refusal_at_start_up(tiny, changes, arguments, reason):
    with pytest.raises(ValueError, match=reason), serve(tiny("plain", **changes), **arguments):
        pass
