"""Logits through attune may be at most twice as far from float32 as those of PyTorch's bf16 attention."""

import copy
import functools
import re
import runpy
from pathlib import Path

import pytest
import torch
import transformers
from model_sweep import TOLERANCE, Report, in_float16, worst_error
from reference import HAS_GPU, on_both_chips
from tiny_models import tiny_model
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
    "llama4_text": {**DECODER, "attention_chunk_size": 6, "moe_layers": [], "intermediate_size_mlp": 64},
    "bert": SIZES,
}


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def small_model(kind, implementation="eager"):
    factory = AutoModel if kind == "bert" else AutoModelForCausalLM
    model = factory.from_config(
        AutoConfig.for_model(kind, **CONFIGS[kind]), attn_implementation=implementation
    )
    for name, parameter in model.named_parameters():
        if name.endswith("sinks"):
            parameter.detach().normal_(3)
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


def packed(*lengths):
    return torch.randint(1, 100, (1, sum(lengths))), torch.cat([torch.arange(n) for n in lengths])[None]


def one_by_one(model, tokens, *lengths):
    return torch.cat([model(sequence).logits for sequence in tokens.split(lengths, 1)], 1)


@pytest.mark.parametrize("cache", ["default", "static"])
@pytest.mark.parametrize("kind", ["llama", "mistral", "llama4_text"])
def test_packed_sequences_stay_apart_with_a_cache(kind, cache):
    tokens, positions = packed(10, 1, 14)
    model = small_model(kind)
    exact = one_by_one(copy.deepcopy(model).float(), tokens, 10, 1, 14)

    def run(model):
        if model.config._attn_implementation == "eager":
            return one_by_one(model, tokens, 10, 1, 14)
        static = transformers.StaticCache(model.config, 32) if cache == "static" else None
        return model(tokens, position_ids=positions, past_key_values=static).logits

    assert_as_close_as_pytorch(model, run, exact=exact)


def test_the_manuals_packing_example_is_right():
    page = (Path(__file__).parents[2] / "docs/transformers.md").read_text()

    def run(model):
        names = {"torch": torch, "model": model}
        torch.manual_seed(0)
        exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
        is_attune = model.config._attn_implementation == "attune"
        return names["logits"] if is_attune else one_by_one(model, names["tokens"], 10, 14)

    assert_as_close_as_pytorch(small_model("llama"), run)


def test_each_row_has_its_own_packing():
    tokens = torch.randint(1, 100, (3, 24))
    positions = torch.cat([packed(*lengths)[1] for lengths in ((10, 14), (24,), (3, 20, 1))])
    assert_as_close_as_pytorch(
        small_model("llama"),
        lambda model: model(
            tokens, position_ids=positions, use_cache=model.config._attn_implementation == "attune"
        ).logits,
    )


def test_a_new_sequence_does_not_see_the_cache():
    tokens, positions = packed(10, 14)

    def run(model):
        if model.config._attn_implementation == "eager":
            return one_by_one(model, tokens, 10, 14)[:, 6:]
        cache = model(tokens[:, :6]).past_key_values
        return model(tokens[:, 6:], position_ids=positions[:, 6:], past_key_values=cache).logits

    assert_as_close_as_pytorch(small_model("llama"), run)


def test_positions_that_jump_ahead_are_one_sequence():
    tokens, positions = packed(20)
    positions[:, 10:] += 5
    assert_as_close_as_pytorch(
        small_model("llama"), lambda model: model(tokens, position_ids=positions).logits
    )


def test_a_cache_of_packed_sequences_is_not_continued():
    tokens, positions = packed(10, 14)
    model = small_model("llama", "attune")
    cache = transformers.StaticCache(model.config, 32)
    model(tokens, position_ids=positions, past_key_values=cache)
    with pytest.raises(NotImplementedError, match="attune cannot continue from a cache that holds packed"):
        model(tokens[:, :1], position_ids=torch.tensor([[14]]), past_key_values=cache)
    cache.reset()
    reused, fresh = (
        prefill_and_decode(model, tokens, torch.ones_like(tokens), 1, cache)
        for cache in (cache, transformers.StaticCache(model.config, 32))
    )
    assert torch.equal(reused, fresh)


@pytest.mark.skipif(HAS_GPU, reason="a failed assertion on a GPU ends the process's use of it")
def test_a_compiled_model_refuses_packing_with_a_cache():
    tokens, positions = packed(10, 14)
    model = small_model("llama", "attune")
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(tokens, position_ids=packed(24)[1]).logits, model(tokens).logits)
    with pytest.raises(RuntimeError, match=r"attune: .* need use_cache=False"):
        compiled(tokens, position_ids=positions)


# Llama 4's chunks need a mask function, which does not know of the lengths.
@pytest.mark.parametrize("kind", ["llama", "llama4_text"])
def test_lengths_alone_keep_sequences_apart_and_need_no_maximum(kind):
    tokens, bounds = torch.randint(1, 100, (1, 24)), torch.tensor([0, 10, 24])
    lengths = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": None, "max_length_k": None}
    model = small_model(kind, "attune")
    other_first = torch.cat([tokens[:, :10].flip(1), tokens[:, 10:]], 1)
    first, second = (model(row, **lengths).logits for row in (tokens, other_first))
    assert torch.equal(first[:, 10:], second[:, 10:])
    assert torch.equal(first, model(tokens, **lengths | {"max_length_q": 14, "max_length_k": 14}).logits)
    with pytest.raises(ValueError, match="attune: cu_seq_lens_q needs cu_seq_lens_k"):
        model(tokens, cu_seq_lens_q=bounds)


def test_lengths_that_are_not_a_layers_own_are_refused():
    """VideoPrism appends a token to its text."""
    model, bounds = tiny_model("videoprism", "attune").half(), torch.tensor([0, 4, 10])
    with pytest.raises(ValueError, match="attune: cu_seq_lens_q ends at 10, and a layer has 11 tokens"):
        model.get_text_features(packed(10)[0], cu_seq_lens_q=bounds, cu_seq_lens_k=bounds)


def lengths_of(*bounds, longest=None):
    bounds = torch.tensor(bounds, dtype=torch.int32)
    return {
        "cu_seq_lens_q": bounds,
        "cu_seq_lens_k": bounds,
        "max_length_q": longest,
        "max_length_k": longest,
    }


# Two rows of 20, of which the second has 5 tokens of padding. The lengths may count it, or leave it out.
@pytest.mark.parametrize("cache", ["default", "static"])
@pytest.mark.parametrize(
    ("kind", "side", "bounds"),
    [
        ("llama", "left", (0, 20, 35)),
        ("llama", "left", (0, 8, 20, 24, 35)),
        ("llama", "left", (0, 8, 20, 29, 40)),
        ("llama", "right", (0, 8, 20, 24, 35)),
        ("mistral", "left", (0, 8, 20, 24, 35)),
    ],
)
def test_lengths_with_a_padding_mask(kind, side, bounds, cache):
    tokens, mask = (x if side == "left" else x.flip(1) for x in left_padded(5))
    sizes = (20, 15) if len(bounds) == 3 else (8, 12, 4, 11)
    positions = torch.zeros_like(tokens).masked_scatter(mask.bool(), packed(*sizes)[1])

    def run(model):
        if model.config._attn_implementation == "eager":
            return one_by_one(model, tokens[mask.bool()][None], *sizes)[0]
        static = transformers.StaticCache(model.config, 32) if cache == "static" else None
        return model(tokens, mask, positions, static, **lengths_of(*bounds)).logits[mask.bool()]

    assert_as_close_as_pytorch(small_model(kind), run)


def test_lengths_do_not_count_a_static_caches_free_slots():
    tokens, model = left_padded(0)[0], small_model("llama", "attune")
    dynamic, static = (
        model(tokens, past_key_values=cache, **lengths_of(0, 8, 20, 24, 40)).logits
        for cache in (None, transformers.StaticCache(model.config, 32))
    )
    torch.testing.assert_close(static, dynamic, atol=0.1, rtol=0)


@pytest.mark.parametrize("kind", ["llama", "llama4_text"])
@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        (lambda: lengths_of(0, 10), "cu_seq_lens_q ends at 10, and a layer has 24 tokens"),
        (lambda: lengths_of(0, 10, 30), "cu_seq_lens_q ends at 30, and a layer has 24 tokens"),
        (lambda: lengths_of(10, 24), "cu_seq_lens_q must start at 0"),
        (lambda: lengths_of(0, 14, 10, 24), "cu_seq_lens_q must start at 0, and never fall"),
        (lambda: lengths_of(0), r"must both be \[sequences \+ 1\]"),
        (lambda: lengths_of(0, 10, 24) | {"cu_seq_lens_k": torch.tensor([0, 24])}, "must both be"),
        (lambda: lengths_of(0, 10, 24) | {"cu_seq_lens_k": torch.tensor([0, 10, 20])}, "k ends at 20"),
    ],
)
def test_lengths_that_do_not_cover_the_rows_are_refused(kind, lengths, message):
    with pytest.raises(ValueError, match=f"attune: .*{message}"):
        small_model(kind, "attune")(packed(24)[0], **lengths())


def test_a_sequence_that_leaves_its_row_is_refused_where_the_rows_stay():
    with pytest.raises(ValueError, match="attune: cu_seq_lens_q has a sequence that runs on into the next"):
        small_model("llama", "attune")(*left_padded(5), **lengths_of(0, 30, 40))


def test_a_maximum_that_is_too_small_drops_nothing():
    tokens, model = packed(24)[0], small_model("llama", "attune")
    short, right = (model(tokens, **lengths_of(0, 10, 24, longest=longest)).logits for longest in (12, 14))
    assert torch.equal(short, right)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("padding", [0, 5])
def test_lengths_are_read_once_for_all_layers(padding, mode, monkeypatch):
    model, copies = small_model("llama", "attune"), []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(tensor) or tensor.to("cpu"))
    with mode():
        model(*left_padded(padding), **lengths_of(0, 8, 20, 40))
    assert len(copies) == 1 < model.config.num_hidden_layers


@pytest.mark.parametrize("padded", [False, True])
def test_a_model_with_lengths_compiles_whole(padded):
    tokens, mask = left_padded(5)
    inputs = lengths_of(0, 8, 20, 35 if padded else 40, longest=20) | {
        "attention_mask": mask if padded else None
    }
    model = small_model("llama", "attune")
    # Under a default device, the compiler cannot trace some methods of a tensor.
    with torch.device(tokens.device):
        output = torch.compile(model, backend="aot_eager", fullgraph=True)(tokens, **inputs)
    assert torch.equal(output.logits, model(tokens, **inputs).logits)
    with pytest.raises(NotImplementedError, match="attune cannot continue"):
        model(tokens[:, :1], past_key_values=output.past_key_values)


def test_a_layer_that_adds_keys_and_leaves_its_mask_is_refused(monkeypatch):
    functions = transformers.AttentionInterface._global_mapping
    attend = functions["attune"]

    def with_more_keys(module, query, key, value, *args, **kwargs):
        return attend(module, query, key.repeat(1, 1, 2, 1), value.repeat(1, 1, 2, 1), *args, **kwargs)

    monkeypatch.setitem(functions, "attune", with_more_keys)
    with pytest.raises(NotImplementedError, match="attune cannot serve a layer with more keys"):
        small_model("llama", "attune")(packed(24)[0])


@pytest.mark.skipif(HAS_GPU, reason="a failed assertion on a GPU ends the process's use of it")
def test_a_compiled_model_asserts_that_the_lengths_cover_the_rows():
    torch.compiler.reset()
    tokens = packed(24)[0]
    compiled = torch.compile(small_model("llama", "attune"), backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match="attune: cu_seq_lens_q must end at the number of tokens"):
        compiled(tokens, **lengths_of(0, 10, 20, longest=12))
    with pytest.raises(RuntimeError, match="attune: a sequence is longer than max_length_q"):
        compiled(tokens, **lengths_of(0, 10, 24, longest=12))


@pytest.mark.skipif(not HAS_GPU, reason="graphs need a GPU")
def test_a_captured_model_follows_its_lengths():
    tokens, lengths, graph = packed(24)[0], lengths_of(0, 10, 24, longest=14), torch.cuda.CUDAGraph()
    model = small_model("llama", "attune")
    expected = model(tokens, **lengths_of(0, 14, 24)).logits
    with torch.cuda.graph(graph):
        logits = model(tokens, **lengths).logits
    lengths["cu_seq_lens_q"][1] = 14
    graph.replay()
    assert torch.equal(logits, expected)


@pytest.mark.parametrize("kind", ["llama", "llama4_text"])
@pytest.mark.parametrize("with_mask", [False, True])
def test_a_cache_that_lengths_have_packed_is_not_continued(kind, with_mask):
    tokens, model = packed(24)[0], small_model(kind, "attune")
    mask = torch.ones_like(tokens) if with_mask else None
    cache = model(tokens, mask, **lengths_of(0, 10, 24)).past_key_values
    with pytest.raises(NotImplementedError, match="attune cannot continue from a cache that holds packed"):
        model(tokens[:, :1], past_key_values=cache)


# Invariant mode puts back the keys that Mistral's cache drops.
@pytest.mark.parametrize(("kind", "padding"), [("llama", 0), ("llama", 5), ("mistral", 5)])
def test_lengths_that_give_each_row_one_sequence_let_the_cache_continue(kind, padding):
    tokens, mask = left_padded(padding)

    def run(model):
        cache = model(tokens[:, :19], mask[:, :19], **lengths_of(0, 19, 38)).past_key_values
        step = {"cu_seq_lens_q": torch.tensor([0, 1, 2]), "cu_seq_lens_k": torch.tensor([0, 20, 40])}
        return model(tokens[:, 19:], mask, past_key_values=cache, **step).logits

    with attune.configure(invariant=kind == "mistral"):
        assert_as_close_as_pytorch(small_model(kind), run)


def test_a_calls_first_token_continues_the_cache_even_at_position_0():
    tokens, positions = packed(10, 14)

    def run(model):
        cache = model(tokens[:, :10]).past_key_values
        return model(tokens[:, 10:], position_ids=positions[:, 10:], past_key_values=cache).logits

    assert_as_close_as_pytorch(small_model("llama"), run)


@pytest.mark.parametrize("kind", ["nemotron_asr_streaming_encoder", "nemotron3_5_asr"])
def test_a_model_that_takes_its_mask_for_booleans_equals_sdpa(kind):
    """Its eager attention is no reference, since that inverts the mask and sees later frames."""
    model = tiny_model(kind, "sdpa")
    encoder = getattr(model, "encoder", model)
    frames = torch.randn(2, 256, encoder.config.num_mel_bins)
    mask = (torch.arange(256) < torch.tensor([[256], [160]])).long()
    expected = encoder(frames, mask).last_hidden_state
    model.set_attn_implementation("attune")
    with in_float16(report := Report()):
        ours = encoder(frames, mask).last_hidden_state
    assert report.calls
    assert worst_error(ours, expected) <= TOLERANCE


def test_a_model_that_adds_the_mask_itself_sees_no_later_token():
    model, tokens = tiny_model("git"), torch.randint(1, 99, (1, 12))
    expected = model(tokens).logits
    model.set_attn_implementation("attune")
    tokens[0, -1] += 1
    assert torch.equal(model(tokens).logits[:, :-1], expected[:, :-1])


@pytest.mark.parametrize(
    "use",
    [
        lambda scores, mask: scores + mask,
        lambda scores, mask: mask + scores,
        lambda scores, mask: scores.masked_fill(mask, 0),
        lambda scores, mask: torch.cat([scores, mask]),
        lambda scores, mask: torch.nn.functional.scaled_dot_product_attention(scores, scores, scores, mask),
        lambda _, mask: mask == 0,
        lambda _, mask: mask != 0,
        lambda _, mask: mask < 0,
        lambda _, mask: 1 - mask,
        lambda _, mask: ~mask,
        lambda _, mask: mask[:, 0],
        lambda _, mask: mask.dtype,
    ],
)
def test_nothing_else_can_use_a_mask_that_is_not_a_tensor(use):
    config = AutoConfig.for_model("llama", attn_implementation="attune")
    mask = transformers.masking_utils.create_causal_mask(config, torch.zeros(1, 4, 8), None, None)
    with pytest.raises((NotImplementedError, AttributeError), match="attune cannot serve a model that takes"):
        use(torch.zeros(1, 1, 4, 4), mask)


def test_cross_attention_without_a_mask_sees_every_key():
    """Mllama's has no `is_causal`."""
    config = AutoConfig.for_model("mllama_text_model", **DECODER)
    layer = transformers.models.mllama.modeling_mllama.MllamaTextCrossAttention(config, 0).bfloat16()
    text, image, outputs = torch.randn(1, 6, 128).bfloat16(), torch.randn(1, 9, 128).bfloat16(), []
    for config._attn_implementation in ("eager", "attune"):
        outputs.append(layer(text, image)[0])
    torch.testing.assert_close(*outputs, atol=0.02, rtol=0)


def test_a_causal_layer_that_is_called_without_a_mask_is_causal():
    model, hidden = small_model("llama", "attune").model, torch.randn(1, 8, 128).bfloat16()
    rotation = model.rotary_emb(hidden, torch.arange(8)[None])
    mask = transformers.masking_utils.create_causal_mask(model.config, hidden, None, None)
    with_mask, without = (model.layers[0].self_attn(hidden, rotation, mask)[0] for mask in (mask, None))
    assert torch.equal(with_mask, without)


def test_a_static_decode_step_has_a_key_mask_and_no_bias(monkeypatch):
    calls, attention = [], attune.attention
    monkeypatch.setattr(
        "attune.integrations.transformers._attention.attention",
        lambda *qkv, **options: calls.append(options) or attention(*qkv, **options),
    )
    model = small_model("llama", "attune")
    prefill_and_decode(model, *left_padded(5), 1, transformers.StaticCache(model.config, 32))
    assert "key_mask" in calls[-1]
    assert "bias" not in calls[-1]


def test_an_old_transformers_is_refused_on_import(monkeypatch):
    oldest = re.search(r"transformers>=([\d.]+)", (Path(__file__).parents[2] / "pyproject.toml").read_text())[
        1
    ]
    monkeypatch.setattr("transformers.__version__", "5.3.0")
    with pytest.raises(
        ImportError, match=f"attune needs Transformers {oldest} or later, and 5.3.0 is installed"
    ):
        runpy.run_path(attune.transformers.__file__)


def test_a_model_compiles_whole():
    tokens, mask = left_padded(5)
    model = small_model("llama")
    model.set_attn_implementation("attune")
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert torch.equal(
        compiled(tokens, mask, use_cache=False).logits, model(tokens, mask, use_cache=False).logits
    )


def test_a_static_decode_step_compiles_whole():
    tokens, mask = left_padded(5)
    model = small_model("llama", "attune")
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    logits = (
        prefill_and_decode(run, tokens, mask, 1, transformers.StaticCache(model.config, 32))
        for run in (compiled, model)
    )
    assert torch.equal(*logits)


def test_what_is_missing_is_refused():
    tokens, _ = left_padded(0)
    model = small_model("llama")
    model.set_attn_implementation("attune")
    with pytest.raises(NotImplementedError, match="attention weights"):
        model(tokens, output_attentions=True)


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
