"""VLLM_BATCH_INVARIANT=1, with chunked prefill and prefix caching."""

from contextlib import nullcontext

import pytest
import torch
from checkpoints import random_prompts
from log_probabilities import assert_near_float32
from reference import HAS_GPU, require_gpu
from serving import new_plans, serve
from torch.overrides import TorchFunctionMode
from vllm.model_executor.layers.attention import Attention, MLAAttention

# The request's keys are in two of attune's segments, so its decodes can be split.
_REQUEST, *_CROWD = random_prompts(600, 3, 70, 150)
_SIZES = {"max_model_len": 1024, "max_num_batched_tokens": 256}


class _ExactProducts(TorchFunctionMode):
    """Stands in for vLLM's invariant matrix kernels. In float64 a sum's order does not reach bf16's bits."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function not in (torch.nn.functional.linear, torch.bmm):
            return function(*arguments, **keywords or {})
        result = function(*(x if x is None else x.double() for x in arguments)).to(arguments[0].dtype)
        return keywords["out"].copy_(result) if keywords else result


def _attention_outputs(engine, prompts):
    """The answers, and the bytes of what each layer's attention gave each token."""
    rows = set()

    def keep(layer, inputs, output):
        rows.update(row.tobytes() for row in output.view(torch.uint8).cpu().numpy())

    (modules,) = engine.llm.apply_model(lambda model: list(model.modules()))
    hooks = [x.register_forward_hook(keep) for x in modules if isinstance(x, Attention | MLAAttention)]
    with nullcontext() if HAS_GPU else _ExactProducts():
        answers = engine.generate(prompts, 4)
    for hook in hooks:
        hook.remove()
    return answers, rows


def _alone_and_in_a_crowd(engine):
    (answer,), alone = _attention_outputs(engine, [_REQUEST])
    assert len(alone) == 2 * (len(_REQUEST) + 3)
    assert engine.llm.reset_prefix_cache()
    _, in_a_crowd = _attention_outputs(engine, [*_CROWD, _REQUEST])
    engine.assert_mixed_and_chunked()
    return answer, alone, in_a_crowd


@pytest.mark.parametrize("model", ["window_and_sinks", "mla"])
def test_same_bits_alone_and_in_a_crowd(tiny, model, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    checkpoint = tiny(model)
    with serve(checkpoint, enforce_eager=True, **_SIZES) as engine, new_plans() as plans:
        answer, alone, in_a_crowd = _alone_and_in_a_crowd(engine)
        assert len(alone - in_a_crowd) == 0
        assert engine.cached_tokens == 0
        _, after_a_hit = _attention_outputs(engine, [_REQUEST])
        assert engine.cached_tokens > 512
        assert after_a_hit and len(after_a_hit - alone) == 0
    # Whether splitting so few keys pays depends on the GPU.
    assert HAS_GPU or any("with 2 splits" in plan for plan in plans)
    assert_near_float32(checkpoint, [answer])


def test_other_bits_without_the_variable(tiny):
    with serve(tiny("window_and_sinks"), enforce_eager=True, **_SIZES) as engine:
        _, alone, in_a_crowd = _alone_and_in_a_crowd(engine)
    assert alone - in_a_crowd


def test_same_log_probabilities_in_graphs(tiny, monkeypatch):
    require_gpu()
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    with serve(tiny("plain"), **_SIZES) as engine:
        (alone,) = engine.generate([_REQUEST], 16)
        assert engine.llm.reset_prefix_cache()
        assert engine.generate([*_CROWD, _REQUEST], 16)[-1] == alone
