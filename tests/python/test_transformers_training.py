"""Gradients through attune may be at most twice as far from float32 as eager attention's in bf16."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from reference import assert_same_bits
from test_transformers import CONFIGS, assert_as_close_as_pytorch, left_padded, small_model
from transformers import AutoConfig, AutoModelForCausalLM, T5Config, T5EncoderModel

EXAMPLE = Path(__file__).parents[2] / "examples/rollout_and_train.py"


def parameter_gradients(model, counted, **inputs):
    """Of a fixed mix of the outputs at the `counted` tokens, all in one vector."""
    outputs = model(**inputs)[0][counted].float()
    loss = (outputs * torch.arange(outputs.numel()).sin().view(outputs.shape)).sum()
    model.zero_grad()
    loss.backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_a_padded_batch(kind):
    tokens, mask = left_padded(5)
    assert_as_close_as_pytorch(
        small_model(kind),
        lambda model: parameter_gradients(model, mask.bool(), input_ids=tokens, attention_mask=mask),
    )


@pytest.mark.parametrize("use_cache", [True, False], ids=["in the kernel", "by a function"])
def test_packed_sequences(use_cache):
    tokens, positions = torch.randint(1, 100, (1, 24)), torch.cat([torch.arange(10), torch.arange(14)])[None]

    def run(model):
        # Eager attention keeps them apart only without a cache.
        cache = use_cache and model.config._attn_implementation == "attune"
        return parameter_gradients(model, ..., input_ids=tokens, position_ids=positions, use_cache=cache)

    assert_as_close_as_pytorch(small_model("llama"), run)


def test_learned_sinks():
    tokens, mask = left_padded(5)
    # At the other tests' larger weights, this model's bf16 gradients are mostly noise.
    config = AutoConfig.for_model("gpt_oss", **CONFIGS["gpt_oss"] | {"initializer_range": 0.04})

    def run(model):
        parameter_gradients(model, mask.bool(), input_ids=tokens, attention_mask=mask)
        layers = [layer.self_attn for layer in model.model.layers]
        return torch.cat([x.flatten() for one in layers for x in (one.sinks.grad, one.k_proj.bias.grad)])

    assert_as_close_as_pytorch(AutoModelForCausalLM.from_config(config).eval().bfloat16(), run)


def test_a_learned_position_bias():
    tokens, mask = left_padded(5)
    config = T5Config(vocab_size=100, d_model=64, d_kv=64, d_ff=64, num_layers=2, num_heads=2)

    def run(model):
        parameter_gradients(model, mask.bool(), input_ids=tokens, attention_mask=mask)
        return model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight.grad

    assert_as_close_as_pytorch(T5EncoderModel(config).eval().bfloat16(), run)


def test_attention_dropout_with_checkpointing():
    tokens, mask = left_padded(5)
    model = small_model("llama", "attune").train()

    def run(seed):
        torch.manual_seed(seed)
        return parameter_gradients(model, mask.bool(), input_ids=tokens, attention_mask=mask, use_cache=False)

    assert_same_bits(run(0), run(1))
    for layer in model.model.layers:
        layer.self_attn.attention_dropout = 0.3
    plain = run(0)
    assert not torch.equal(plain, run(1))
    model.gradient_checkpointing_enable()
    assert_same_bits(run(0), plain)


def test_the_example_on_two_pretrained_layers(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--layers", "2", "--new-tokens", "4", "--steps", "3"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "8 of 8 log-probabilities are equal" in capsys.readouterr().out
