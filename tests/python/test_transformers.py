"""Logits through attune may be at most twice as far from float32 as those of PyTorch's bf16 attention."""

import copy
import functools

import pytest
import torch
import transformers
from reference import on_both_chips
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import attune.transformers

SIZES = {
    "vocab_size": 100,
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.15,
    "pad_token_id": 0,
}
DECODER = {**SIZES, "num_key_value_heads": 1, "head_dim": 64}
CONFIGS = {
    "llama": DECODER,
    "mistral": {**DECODER, "sliding_window": 6},
    "gemma2": {**DECODER, "sliding_window": 6, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 16},
    "gpt_oss": {**DECODER, "sliding_window": 6, "num_local_experts": 1, "num_experts_per_tok": 1},
    "bert": SIZES,
}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def small_model(kind):
    factory = AutoModel if kind == "bert" else AutoModelForCausalLM
    model = factory.from_config(AutoConfig.for_model(kind, **CONFIGS[kind]), attn_implementation="eager")
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            parameter.normal_(3)
    return model.eval().bfloat16()


def assert_as_close_as_pytorch(model, run, own="eager", exact=None):
    """`run` gives a model's outputs. Returns attune's."""
    model.set_attn_implementation(own)
    exact = run(copy.deepcopy(model).float()) if exact is None else exact
    theirs = run(model).float()
    model.set_attn_implementation("attune")
    assert model.config._attn_implementation == "attune"
    ours = run(model).float()
    errors = [float((outputs - exact).norm() / exact.norm()) for outputs in (ours, theirs)]
    print(f"error against float32: attune {errors[0]:.3e}, {own} {errors[1]:.3e}")
    assert errors[0] <= 2 * errors[1] < 0.2
    return ours


def prefill_and_decode(model, tokens, mask, steps, cache=None):
    """The logits of the real tokens, of which the last `steps` are decoded one by one."""
    logits, start = [], 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    for end in range(tokens.shape[1] - steps, tokens.shape[1] + 1):
        output = model(
            tokens[:, start:end],
            attention_mask=mask[:, :end],
            position_ids=positions[:, start:end],
            past_key_values=cache,
        )
        logits.append(output.logits)
        cache, start = output.past_key_values, end
    return torch.cat(logits, 1)[mask.bool()]


def left_padded(padding):
    return torch.randint(1, 100, (2, 20)), (torch.arange(20) >= torch.tensor([[0], [padding]])).long()


@pytest.mark.parametrize(
    ("kind", "padding"), [("llama", 0), ("llama", 5), ("mistral", 5), ("gemma2", 0), ("gpt_oss", 5)]
)
def test_windows_softcap_sinks_and_padding(kind, padding):
    tokens, mask = left_padded(padding)
    assert_as_close_as_pytorch(small_model(kind), lambda model: prefill_and_decode(model, tokens, mask, 3))


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_a_static_cache(kind):
    tokens, mask = left_padded(5)
    model = small_model(kind)
    assert_as_close_as_pytorch(
        model,
        lambda model: prefill_and_decode(model, tokens, mask, 3, transformers.StaticCache(model.config, 32)),
    )
    options = {
        "max_new_tokens": 2,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    dynamic, static = (
        model.generate(
            tokens, attention_mask=mask, cache_implementation=cache, disable_compile=True, **options
        ).logits
        for cache in ("dynamic", "static")
    )
    torch.testing.assert_close(torch.stack(static), torch.stack(dynamic), atol=0.1, rtol=0)


@pytest.mark.parametrize(("cache", "padding"), [("dynamic", 0), ("dynamic", 5), ("static", 5)])
def test_invariant_decode_has_prefills_bits_once_the_cache_drops_keys(cache, padding):
    config = AutoConfig.for_model("mistral", **{**DECODER, "sliding_window": 100, "num_hidden_layers": 1})
    model = AutoModelForCausalLM.from_config(config, attn_implementation="attune").eval().bfloat16()
    attention, outputs = model.model.layers[0].self_attn, []
    attention.o_proj.register_forward_pre_hook(lambda _, inputs: outputs.append(inputs[0]))
    # PyTorch's own products are not invariant, so these are exact.
    for projection in (attention.q_proj, attention.k_proj, attention.v_proj):
        projection.weight.copy_(torch.eye(128)[torch.randperm(128)[: len(projection.weight)]])
    tokens, mask = torch.randint(1, 100, (1, 204)), (torch.arange(204) >= padding)[None].long()
    with attune.configure(invariant=True):
        prefill_and_decode(model, tokens, mask, 0)
        prefill_and_decode(
            model, tokens, mask, 4, transformers.StaticCache(config, 256) if cache == "static" else None
        )
    assert torch.equal(torch.cat(outputs[2:], 1), outputs[0][:, 200:])


def test_a_model_that_computes_its_own_attention_is_refused():
    config = AutoConfig.for_model("longformer", **SIZES, attention_window=4)
    with pytest.raises(NotImplementedError, match="does not use AttentionInterface"):
        AutoModel.from_config(config, attn_implementation="attune")(left_padded(0)[0])


def test_an_encoder_with_right_padding():
    tokens, mask = (x.flip(1) for x in left_padded(7))
    assert_as_close_as_pytorch(
        small_model("bert"), lambda model: model(tokens, mask).last_hidden_state[mask.bool()]
    )


def test_sequences_packed_in_one_row_stay_apart():
    tokens, positions = torch.randint(1, 100, (1, 20)), torch.cat([torch.arange(12), torch.arange(8)])[None]
    model = small_model("llama")
    packed = assert_as_close_as_pytorch(
        model, lambda model: model(tokens, position_ids=positions, use_cache=False).logits
    )
    bounds = torch.tensor([0, 12, 20])
    lengths = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": 12, "max_length_k": 12}
    flattened = model(tokens, position_ids=positions, **lengths).logits
    torch.testing.assert_close(flattened.float(), packed, atol=0.1, rtol=0)


def test_a_model_compiles_whole():
    tokens, mask = left_padded(5)
    model = small_model("llama")
    model.set_attn_implementation("attune")
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert torch.equal(
        compiled(tokens, mask, use_cache=False).logits, model(tokens, mask, use_cache=False).logits
    )


def test_what_is_missing_is_refused():
    tokens, _ = left_padded(0)
    model = small_model("llama")
    model.set_attn_implementation("attune")
    with pytest.raises(NotImplementedError, match="attention weights"):
        model(tokens, output_attentions=True)
    with torch.enable_grad(), pytest.raises(NotImplementedError, match="backward"):
        model(tokens)
    model.model.layers[0].self_attn.attention_dropout = 0.1
    with pytest.raises(NotImplementedError, match="dropout"):
        model.train()(tokens)


@functools.cache
def pretrained():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    # On a GPU, Transformers would otherwise download other libraries' kernels for the remaining layers.
    load = functools.partial(AutoModelForCausalLM.from_pretrained, name, use_kernels=False)
    model = load(dtype=torch.bfloat16, attn_implementation="attune")
    exact = load(dtype=torch.float32, attn_implementation="sdpa")
    return AutoTokenizer.from_pretrained(name, padding_side="left"), model, exact


@on_both_chips
def test_a_pretrained_model_generates(device):
    tokenizer, model, exact = pretrained()
    prompts = tokenizer(
        ["The capital of France is", "One, two, three, four, five,"], padding=True, return_tensors="pt"
    )
    steps = 4
    tokens = model.generate(**prompts, max_new_tokens=steps, do_sample=False)
    texts = tokenizer.batch_decode(tokens[:, -steps:])
    print(texts)
    assert texts[0].startswith(" Paris")
    assert texts[1].startswith(" six, seven")

    mask = torch.nn.functional.pad(prompts.attention_mask, (0, steps), value=1)
    run = functools.partial(prefill_and_decode, tokens=tokens, mask=mask, steps=steps)
    assert_as_close_as_pytorch(model, run, "sdpa", run(exact))
