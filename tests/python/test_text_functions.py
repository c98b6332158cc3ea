"""score_mod and mask_mod as text, what they capture, and block maps."""

import shlex

import pytest
import torch
from reference import (
    BACKEND,
    assert_all_same_bits,
    assert_right,
    assert_right_gradients,
    assert_same_bits,
    gradients,
    randn,
    require_gpu,
)

import attune
from attune import _native, _plans

SCORE = "score * f0 - t0_f32[h] * abs(p - k)"
MASK = "t1_i64[b, q] == t1_i64[b, k] or k < i0"
BLOCK = 32


def random_options(batch, tokens, heads=2):
    """Each row sees a key, so that the reference has gradients. The documents are a strided view."""
    blocks = -(-tokens // BLOCK)
    block_map = torch.randint(3, (batch, 1, blocks, blocks), dtype=torch.uint8)
    block_map[..., 0] = 1
    return {
        "score_mod": SCORE,
        "mask_mod": MASK,
        "captured": (torch.rand(heads) / 8, torch.randint(3, (tokens, batch)).T),
        "floats": (0.5 + torch.rand(()).item(),),
        "ints": (torch.randint(1, 9, ()).item(),),
        "block_map": block_map,
        "block_size": (BLOCK, BLOCK),
    }


def exact(q, k, v, options, bias=0):
    (slopes, documents), (factor,), (prefix,) = (options[name] for name in ("captured", "floats", "ints"))
    place = torch.arange(q.shape[1])
    scores = torch.einsum("bihd,bjhd->bhij", q.double(), k.double()) * q.shape[-1] ** -0.5
    scores = scores * factor - slopes[:, None, None] * (place[:, None] - place).abs() + bias
    asked = (documents[:, None, :, None] == documents[:, None, None]) | (place < prefix)
    states = options["block_map"][:, :, place // BLOCK][..., place // BLOCK]
    scores = scores.masked_fill(~((states == 2) | ((states == 1) & asked)), -torch.inf)
    return torch.einsum("bhij,bjhd->bihd", scores.softmax(-1), v.double()), scores.logsumexp(-1)


@pytest.mark.usefixtures("poisoned")
def test_both_passes_are_right():
    inputs, options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    assert_right(*attune.attention_with_lse(*inputs, **options), exact(*inputs, options))
    assert_right_gradients(
        lambda *qkv: attune.attention(*qkv, **options),
        lambda *qkv: exact(*qkv, options)[0],
        inputs,
        randn(2, 70, 2, 64),
    )


def test_a_learned_bias_leaves_the_heads_and_sequences_their_numbers():
    inputs, options = (*randn(3, 2, 40, 2, 64), torch.randn(40, 40)), random_options(2, 40)
    with attune.configure(backward_workspace_bytes=1):
        assert_right_gradients(
            lambda q, k, v, bias: attune.attention(q, k, v, bias=bias, **options),
            lambda q, k, v, bias: exact(q, k, v, options, bias)[0],
            inputs,
            randn(2, 40, 2, 64),
        )


def test_other_captures_and_another_spelling_share_the_plan():
    inputs, first, second = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70), random_options(2, 70)
    torch.set_default_device(None)
    assert _native.attend_directly(*inputs, None, False, first) is not None
    plans = _plans._plan.cache_info().misses
    slopes, documents = second["captured"]
    wider = {"captured": [slopes.repeat(2), documents.repeat(2, 3)], "mask_mod": f" ({MASK})"}
    out = attune.attention(*inputs, **second | wider)
    assert _plans._plan.cache_info().misses == plans
    with inputs[0].device:
        assert_right(out, None, exact(*inputs, second))


def test_a_plans_layers_have_their_own_captures():
    inputs, first, second = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70), random_options(2, 70)
    plan = attune.Plan(*inputs, **first)
    assert_right(plan(*inputs, **second), None, exact(*inputs, second))
    assert_right(plan(*inputs), None, exact(*inputs, first))
    with pytest.raises(ValueError, match="need another kernel"):
        plan(*inputs, score_mod=f"{SCORE} + 1")


@pytest.mark.usefixtures("fresh_compiler")
def test_one_compiled_graph_trains_with_other_captures():
    def layer(q, k, v, captured, block_map, prefix):
        tensors = {"captured": captured, "block_map": block_map}
        functions = {"score_mod": SCORE, "mask_mod": MASK, "floats": [0.75], "ints": [prefix]}
        return attune.attention(q, k, v, block_size=(BLOCK, BLOCK), **functions, **tensors)

    compiled = torch.compile(layer, backend=BACKEND, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for tokens, prefix in ((70, 5), (100, 7)):
            inputs, d_out = randn(3, 2, tokens, 2, 64).unbind(), randn(2, tokens, 2, 64)
            options = random_options(2, tokens)
            rest = options["captured"], options["block_map"], prefix
            ours, eager = (
                gradients(lambda *qkv, run=run, rest=rest: run(*qkv, *rest), inputs, d_out)
                for run in (compiled, layer)
            )
            assert_all_same_bits(ours, eager)


@pytest.mark.usefixtures("fresh_compiler")
def test_empty_lists_are_as_good_as_none():
    def layer(q, k, v):
        return attune.attention(q, k, v, causal=True, captured=(), floats=[], ints=(), block_size=(128, 128))

    inputs, d_out = randn(3, 1, 9, 2, 64).unbind(), randn(1, 9, 2, 64)
    compiled = torch.compile(layer, backend=BACKEND, fullgraph=True)
    expected = gradients(lambda *qkv: attune.attention(*qkv, causal=True), inputs, d_out)
    assert_all_same_bits(gradients(compiled, inputs, d_out), expected)


def test_a_graphs_replay_reads_the_captured_tensors_again():
    require_gpu()
    inputs, options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    attune.attention(*inputs, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = attune.attention(*inputs, **options)
    options["captured"][1].random_(3)
    options["block_map"][..., 1:].random_(3)
    graph.replay()
    assert_same_bits(out, attune.attention(*inputs, **options))


def test_a_capture_that_changes_before_the_backward_pass_is_noticed():
    (q, k, v), options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    out = attune.attention(q.requires_grad_(), k, v, **options)
    options["captured"][0].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_the_backward_pass_has_the_numbers_of_its_own_call():
    (q, k, v), options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    options["floats"], d_out = list(options["floats"]), torch.randn_like(q.requires_grad_())
    (expected,) = torch.autograd.grad(attune.attention(q, k, v, **options), q, d_out)
    out = attune.attention(q, k, v, **options)
    options["floats"][0] *= 3
    assert_same_bits(torch.autograd.grad(out, q, d_out)[0], expected)


def test_flexattentions_spellings_are_refused_by_name():
    inputs = randn(3, 1, 9, 2, 64).unbind()
    for name, value in (("mask_mod", lambda b, h, q, k: q > k), ("captured", inputs[0]), ("block_size", 128)):
        with pytest.raises(TypeError, match=f"attune: {name} must be"):
            attune.attention(*inputs, **{name: value})


def test_a_learned_capture_is_refused_only_with_gradients_on():
    inputs, options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    plan = attune.Plan(*inputs, **options)
    options["captured"][0].requires_grad_()
    for call in (attune.attention, plan):
        with pytest.raises(NotImplementedError, match="captured tensor t0 requires a gradient"):
            call(*inputs, **options)
        with torch.no_grad():
            assert_right(call(*inputs, **options), None, exact(*inputs, options))


def test_the_hint_quotes_the_problem_for_a_shell():
    inputs = randn(3, 1, 9, 2, 64).unbind()
    with attune.configure(generate=False), pytest.raises(attune.NoKernelError) as error:
        attune.attention(*inputs, mask_mod="(q ^ k) & 1 == 0 or k > 3 * q")
    hint = str(error.value).split("`")[1]
    words = list(shlex.shlex(hint, posix=True, punctuation_chars=True))
    assert words[4] == "--problem" and "mask_mod=" in words[5] and words[6:] == ["-o", "FILE"]


def test_bad_arguments_are_refused_by_name_before_anything_is_generated():
    inputs, options = randn(3, 2, 70, 2, 64).unbind(), random_options(2, 70)
    (slopes, documents), block_map = options["captured"], options["block_map"]
    with attune.configure(generate=False):
        for changes, message in (
            ({"score_mod": "score +"}, "score_mod"),
            ({"captured": (slopes, documents.int())}, "t1 must be torch.int64, not torch.int32"),
            ({"captured": (slopes[None], documents)}, "t0 has rank 2, and is read with rank 1"),
            ({"captured": (slopes[:0], documents)}, "t0 is empty"),
            ({"captured": (slopes,)}, "t1 is read, and captured has only 1"),
            ({"captured": (slopes, documents, slopes)}, "t2 is given, and neither function reads it"),
            ({"mask_mod": "t0_i64[k] > 0"}, "t0"),
            ({"floats": ()}, "f0 is read, and floats has only 0"),
            ({"floats": [0.0] * 9}, "floats may have at most 8"),
            ({"ints": (2**31,)}, "i0 must fit in 32 bits"),
            ({"score_mod": None, "mask_mod": None}, "no meaning without score_mod or mask_mod"),
            ({"softcap": 30.0}, "softcap cannot go with score_mod"),
            ({"block_map": block_map.bool()}, "block_map must be torch.uint8"),
            ({"block_map": block_map.repeat(1, 3, 1, 1)}, "block_map is .* must broadcast"),
            ({"block_map": block_map[..., :2]}, "2 blocks of 32 keys, which is too few for 70"),
            ({"block_size": (32,)}, "block_size must be two"),
            ({"block_size": (32, 48)}, "power of two"),
        ):
            with pytest.raises(ValueError, match=message):
                attune.attention(*inputs, **options | changes)
        with pytest.raises(ValueError, match="t0 is on meta"):
            attune.Plan(*inputs, **options | {"captured": (slopes.to("meta"), documents)})
